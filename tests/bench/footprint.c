// footprint THREADS STACKS DEPTH KEPT: each thread in turn descends DEPTH frames, allocates there through
// the same STACKS distinct stacks, and stays alive. The main thread then keeps KEPT blocks.
#include "target.h"

#include <pthread.h>

// Enough to go round a thread's ring of packets.
enum { FEWEST_ALLOCATIONS = 2048, BLOCK_SIZE = 16 };

static long stacks, depth;
static pthread_barrier_t step;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

FRAME static void *turn_right(unsigned long path);

FRAME static void *turn_left(unsigned long path)
{
    return keep(path == 1 ? malloc(BLOCK_SIZE) : (path & 1 ? turn_left : turn_right)(path >> 1));
}

FRAME static void *turn_right(unsigned long path)
{
    return keep(path == 1 ? malloc(BLOCK_SIZE) : (path & 1 ? turn_left : turn_right)(path >> 1));
}

FRAME static void *descend(long frames)
{
    if (frames)
        return keep(descend(frames - 1));
    for (long i = 0; i < stacks || i < FEWEST_ALLOCATIONS; i++)
        free(turn_left(stacks + i % stacks));
    return &step;
}

static void work(void)
{
    pthread_barrier_wait(&step);
    pthread_mutex_lock(&turn);
    descend(depth);
    pthread_mutex_unlock(&turn);
    pthread_barrier_wait(&step);
}

static void *work_and_stay(void *unused)
{
    work();
    pthread_barrier_wait(&step);
    return unused;
}

int main(int argc, char **argv)
{
    CHECK(argc == 5);
    long threads = strtol(argv[1], NULL, 10), kept = strtol(argv[4], NULL, 10);
    stacks = strtol(argv[2], NULL, 10);
    depth = strtol(argv[3], NULL, 10);
    pthread_attr_t attributes;
    pthread_t thread;
    // Too small for a huge page, which would make the program's own size vary.
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 1 << 20) == 0);
    CHECK(pthread_barrier_init(&step, NULL, threads) == 0);
    for (long i = 1; i < threads; i++)
        CHECK(pthread_create(&thread, &attributes, work_and_stay, NULL) == 0);
    begin();
    work();
    for (long i = 0; i < kept; i++)
        keep(malloc(BLOCK_SIZE));
    return finish();
}
