// More threads at once than the library's table has buckets, in three generations: the second gets the
// first's stacks, and the third new ones. Each thread ends paused, which its successor must not inherit.
#include "memattach.h"
#include "target.h"

#include <pthread.h>
#include <sys/mman.h>

enum { THREADS = 1500, STACK_SIZE = 128 << 10 };

static pthread_barrier_t all_there;

FRAME void leak_in_thread(void)
{
    keep(malloc(1000));
}

FRAME void leak_while_paused(void)
{
    keep(malloc(1000));
}

static void *work(void *unused)
{
    leak_in_thread();
    memattach_pause();
    pthread_barrier_wait(&all_there);
    leak_while_paused();
    return unused;
}

static void run_generation(char *stacks)
{
    static pthread_t threads[THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    for (size_t i = 0; i < THREADS; i++) {
        pthread_attr_setstack(&attributes, stacks + i * STACK_SIZE, STACK_SIZE);
        CHECK(pthread_create(&threads[i], &attributes, work, NULL) == 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

int main(void)
{
    size_t size = (size_t)THREADS * STACK_SIZE;
    char *stacks = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(stacks != MAP_FAILED);
    pthread_barrier_init(&all_there, NULL, THREADS);
    begin();
    run_generation(stacks);
    run_generation(stacks);
    run_generation(stacks + size);
    return finish();
}
