// Four threads share one arena. A moving realloc gives up an address that
// another thread can be handed before that realloc has returned.
// build: gcc -O2 -g -pthread
// expect: leak_racing_block 24000000
// expect: clean_moving_block 0
#include "target.h"
#include <malloc.h>
#include <pthread.h>

FRAME void leak_racing_block(void)
{
    keep(malloc(1200));
}

FRAME void clean_moving_block(void)
{
    char *block = keep(malloc(1200));
    void *fence = keep(malloc(1200));
    block[1199] = 42;
    block = keep(realloc(block, 9000));
    CHECK(block[1199] == 42);
    free(fence);
    free(block);
}

static void *racer(void *unused)
{
    for (int i = 0; i < 50000; i++) {
        clean_moving_block();
        if (i % 10 == 0)
            leak_racing_block();
    }
    return unused;
}

int main(void)
{
    pthread_t threads[4];
    CHECK(mallopt(M_ARENA_MAX, 1));
    begin();
    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, racer, NULL) == 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    return finish();
}
