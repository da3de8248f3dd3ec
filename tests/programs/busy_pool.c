// Three threads fill and rewind a pool each, and check every result, until told to finish.
#include "target.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 3, BLOCKS = 100 };

struct pool {
    size_t used;
    uint64_t memory[BLOCKS];
};

static atomic_bool must_stop;

FRAME void *take(struct pool *pool, size_t size)
{
    pool->used += size;
    return (char *)pool->memory + pool->used - size;
}

FRAME void rewind_pool(struct pool *pool)
{
    pool->used = 0;
}

static void *work(void *argument)
{
    struct pool pool = {0};
    while (!must_stop) {
        for (int i = 0; i < BLOCKS; i++)
            CHECK(take(&pool, sizeof *pool.memory) == &pool.memory[i]);
        rewind_pool(&pool);
    }
    return argument;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    begin();
    must_stop = 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return finish();
}
