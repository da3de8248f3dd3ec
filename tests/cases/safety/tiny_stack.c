// Allocates on a thread with a PTHREAD_STACK_MIN stack, of which USED bytes
// are already taken by a local buffer.
// build: gcc -O2 -g -pthread -Wl,-z,now -DUSED=64
// build: gcc -O2 -g -pthread -Wl,-z,now -DUSED=8192
// expect: leak_on_tiny_stack 16384
#include "target.h"
#include <limits.h>
#include <pthread.h>

FRAME void leak_on_tiny_stack(void)
{
    keep(malloc(1024));
}

static void *cramped(void *unused)
{
    char local[USED];
    memset(keep(local), 0x5a, USED);
    for (int i = 0; i < 16; i++)
        leak_on_tiny_stack();
    for (int i = 0; i < USED; i++)
        CHECK(local[i] == 0x5a);
    return unused;
}

int main(void)
{
    pthread_attr_t attr;
    pthread_t thread;
    begin();
    pthread_attr_init(&attr);
    CHECK(pthread_attr_setstacksize(&attr, PTHREAD_STACK_MIN) == 0);
    CHECK(pthread_create(&thread, &attr, cramped, NULL) == 0);
    pthread_join(thread, NULL);
    return finish();
}
