// Leaks a block that 32 bits cannot measure, and one from below a stack frame of 20 MiB.
#include "target.h"

#include <pthread.h>

FRAME void leak_huge_block(void)
{
    keep(malloc((4UL << 30) + 1));
}

FRAME void leak_below_huge_frame(void)
{
    keep(malloc(100));
}

FRAME void *huge_frame(void *unused)
{
    char untouched[20 << 20];
    keep(untouched);
    leak_below_huge_frame();
    keep(untouched);
    return unused;
}

int main(void)
{
    pthread_attr_t large;
    pthread_t thread;
    CHECK(pthread_attr_init(&large) == 0 && pthread_attr_setstacksize(&large, 32 << 20) == 0);
    begin();
    leak_huge_block();
    CHECK(pthread_create(&thread, &large, huge_frame, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return finish();
}
