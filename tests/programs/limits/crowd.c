// 1000 threads start at once, and each allocates far more than its ring holds.
#include "target.h"

#include <pthread.h>

enum { THREADS = 1000, BLOCKS = 5000 };

static pthread_barrier_t start;

FRAME void *allocate_in_crowd(void *unused)
{
    pthread_barrier_wait(&start);
    for (int i = 0; i < BLOCKS; i++)
        free(keep(malloc(16)));
    return unused;
}

int main(void)
{
    static pthread_t threads[THREADS];
    pthread_attr_t small;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 65536) == 0);
    CHECK(pthread_barrier_init(&start, NULL, THREADS + 1) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], &small, allocate_in_crowd, NULL) == 0);
    begin();
    pthread_barrier_wait(&start);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    return finish();
}
