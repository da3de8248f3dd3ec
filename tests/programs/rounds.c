// For the nth line, leaks 100 + n bytes. A second thread allocates and frees all the while.
#include "target.h"

#include <pthread.h>

static _Atomic int has_arena;

FRAME void leak_in_round(size_t size)
{
    keep(malloc(size));
}

static void *in_background(void *unused)
{
    for (;;) {
        for (int i = 0; i < 100; i++)
            free(keep(malloc(64)));
        has_arena = 1;
        usleep(100);
    }
    return unused;
}

int main(void)
{
    pthread_t thread;
    char byte;
    CHECK(pthread_create(&thread, NULL, in_background, NULL) == 0);
    while (!has_arena)
        sched_yield();
    say("ready\n");
    for (size_t round = 1; read(0, &byte, 1) == 1; round++) {
        leak_in_round(100 + round);
        say("done\n");
    }
    return 0;
}
