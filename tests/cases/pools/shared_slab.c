// Threads hand the same few addresses to one another, through --pool and through memattach.h.
// build: gcc -O2 -g -pthread
// build: gcc -O2 -g -pthread -DREPORTS_ITSELF
// record: --pool 'slab: alloc=slab_get(size=64) realloc=slab_swap(ptr,size) free=slab_put(ptr)'
// report: --source=slab
// expect: leak_at_the_end 256
// expect: clean_churn 0
#include "../../../share/include/memattach.h"
#include "target.h"

#include <pthread.h>

enum { THREADS = 4, SLOTS = 2 * THREADS };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char memory[SLOTS][64];
static void *unused[SLOTS];
static size_t unused_count;

static void *exchange(void *old, size_t size)
{
    pthread_mutex_lock(&lock);
    void *block = size ? unused[--unused_count] : NULL;
    if (old)
        unused[unused_count++] = old;
#ifdef REPORTS_ITSELF
    memattach_realloc("slab", NULL, old, block, size);
#endif
    pthread_mutex_unlock(&lock);
    return block;
}

FRAME void *slab_get(void)
{
    return keep(exchange(NULL, 64));
}

FRAME void *slab_swap(void *old, size_t size)
{
    return keep(exchange(old, size));
}

FRAME void slab_put(void *block)
{
    CHECK(!exchange(block, 0));
}

#ifdef REPORTS_ITSELF
#define slab_get() exchange(NULL, 64)
#define slab_swap exchange
#define slab_put(block) exchange(block, 0)
#endif

FRAME void clean_churn(void)
{
    for (int i = 0; i < 20000; i++)
        slab_put(slab_swap(slab_get(), 48));
}

FRAME void leak_at_the_end(void)
{
    keep(slab_get());
}

static void *work(void *argument)
{
    clean_churn();
    leak_at_the_end();
    return argument;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (; unused_count < SLOTS; unused_count++)
        unused[unused_count] = memory[unused_count];
    begin();
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return finish();
}
