// Allocation storm: every thread replaces random blocks of a live window through
// 4096 distinct call stacks, each about 30 frames deep.
// usage: storm [allocations-per-thread [threads]]
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WINDOW = 4096, TRUNK = 12, BRANCHES = 12, MAX_THREADS = 256 };

// The empty asm keeps each call from becoming a tail call.
#define FRAME __attribute__((noipa)) static
#define RETURN(call) \
    do { \
        void *block = (call); \
        __asm__ volatile(""); \
        return block; \
    } while (0)

static long allocations = 10000000;

FRAME void *right(uint64_t path, int depth, size_t size);

FRAME void *left(uint64_t path, int depth, size_t size)
{
    if (depth == 0)
        RETURN(malloc(size));
    RETURN((path & 1 ? left : right)(path >> 1, depth - 1, size));
}

FRAME void *right(uint64_t path, int depth, size_t size)
{
    if (depth == 0)
        RETURN(malloc(size + 1));
    RETURN((path & 1 ? left : right)(path >> 1, depth - 1, size));
}

FRAME void *churn(uint64_t random)
{
    void *window[WINDOW] = {0};
    for (long i = 0; i < allocations; i++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        void **slot = &window[(random >> 20) % WINDOW];
        free(*slot);
        *slot = left(random >> 40, BRANCHES, 16 + (random >> 40) % 16 * 16);
    }
    for (int i = 0; i < WINDOW; i++)
        free(window[i]);
    return NULL;
}

FRAME void *trunk(uint64_t seed, int depth)
{
    if (depth == 0)
        RETURN(churn(seed));
    RETURN(trunk(seed, depth - 1));
}

static void *worker(void *seed)
{
    return trunk((uintptr_t)seed, TRUNK);
}

int main(int argc, char **argv)
{
    pthread_t ids[MAX_THREADS];
    long threads = argc > 2 ? atol(argv[2]) : 1;
    if (argc > 1)
        allocations = atol(argv[1]);
    if (threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "storm: threads must be 1 to %d\n", MAX_THREADS);
        return 2;
    }
    for (long i = 1; i < threads; i++)
        pthread_create(&ids[i], NULL, worker, (void *)(i + 1));
    worker((void *)1);
    for (long i = 1; i < threads; i++)
        pthread_join(ids[i], NULL);
    return 0;
}
