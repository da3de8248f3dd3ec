// 1000 threads compute for seconds on end, and allocate now and then. Every tenth only allocates.
#include "target.h"

#include <pthread.h>

enum { THREADS = 1000, BUSY_S = 4 };

static pthread_barrier_t start;
static int64_t end_ns;

FRAME void *leak_when_busy(void *is_eager)
{
    pthread_barrier_wait(&start);
    while (now_ns() < end_ns) {
        free(keep(malloc(64)));
        for (volatile int i = 0; i < (is_eager ? 0 : 3000); i++)
            continue;
    }
    return keep(malloc(1000));
}

int main(void)
{
    static pthread_t threads[THREADS];
    pthread_attr_t small;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 65536) == 0);
    CHECK(pthread_barrier_init(&start, NULL, THREADS + 1) == 0);
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], &small, leak_when_busy, (void *)(uintptr_t)(i % 10 == 0)) == 0);
    begin();
    end_ns = now_ns() + BUSY_S * 1000000000LL;
    pthread_barrier_wait(&start);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    return finish();
}
