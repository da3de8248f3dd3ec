// Both kinds of heap give memory back, and an arena takes it again without a system call.
// build: gcc -O2 -g -pthread
// report: --source=brk
// expect: grow_and_give_back 0..400000
// expect: grow_twice 20000000..20600000
#include "target.h"

#include <pthread.h>

enum { BLOCKS = 20000 };

static void *blocks[BLOCKS];

static inline __attribute__((always_inline)) void fill(int count)
{
    // From glibc 2.43 on, the first free allocates the thread's cache, which must not be the highest block.
    free(keep(malloc(1)));
    for (int i = 0; i < count; i++)
        blocks[i] = keep(malloc(1000));
}

static void empty(int count)
{
    while (count--)
        free(blocks[count]);
}

// The first blocks freed stay in the thread's cache, so those must be the lowest.
static void empty_from_below(int count)
{
    for (int i = 0; i < 32; i++) {
        free(blocks[i]);
        blocks[i] = NULL;
    }
    empty(count);
}

FRAME void grow_and_give_back(void)
{
    fill(BLOCKS);
    empty_from_below(BLOCKS);
}

FRAME void *grow_twice(void *unused)
{
    fill(BLOCKS / 2);
    empty_from_below(BLOCKS / 2);
    fill(BLOCKS);
    return unused;
}

int main(void)
{
    pthread_t thread;
    begin();
    grow_and_give_back();
    CHECK(pthread_create(&thread, NULL, grow_twice, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return finish();
}
