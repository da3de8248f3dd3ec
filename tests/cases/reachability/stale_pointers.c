// The only pointers to these blocks are in memory that is no longer in use, or in other lost blocks.
// build: gcc -O2 -g -pthread
// record: --find-leaks
// report: --cost=unreachable
// expect: behind_freed_block 303000
// expect: behind_cached_block 7000
// expect: behind_fast_block 50000
// expect: behind_dead_frame 3000
// expect: behind_ended_thread 4000
// expect: in_chain 640000
// expect: in_ring 96000
// expect: own_mapping 1000000
// expect: just_recorded 5000
#include "scrub.h"
#include <pthread.h>

// NOLINTBEGIN(bugprone-macro-parentheses): it defines a function
#define LOSER(name) \
    FRAME void *name(size_t size) \
    { \
        return keep(calloc(1, size)); \
    }
// NOLINTEND(bugprone-macro-parentheses)

LOSER(behind_freed_block)
LOSER(behind_cached_block)
LOSER(behind_fast_block)
LOSER(behind_dead_frame)
LOSER(behind_ended_thread)
LOSER(in_chain)
LOSER(in_ring)
LOSER(own_mapping)
LOSER(just_recorded)

enum { MOST_HOLDERS = 300, HELD_AT = 3 };

static void *volatile *holders[3][MOST_HOLDERS];

FRAME void fill(void *volatile **list, int count, size_t holder_size, void *(*lose)(size_t), size_t size)
{
    for (int i = 0; i < count; i++) {
        list[i] = keep(calloc(1, holder_size));
        list[i][HELD_AT] = lose(size);
    }
}

FRAME void free_holders(void)
{
    for (int kind = 0; kind < 3; kind++) {
        for (int i = 0; i < MOST_HOLDERS; i++) {
            free((void *)holders[kind][i]);
            holders[kind][i] = NULL;
        }
    }
}

FRAME void *leave_deep_in_stack(void *lose)
{
    void *volatile frame[8192];
    frame[0] = ((void *(*)(size_t))lose)(lose == (void *)behind_dead_frame ? 3000 : 4000);
    return frame[0] ? NULL : lose;
}

FRAME void lose_linked(void)
{
    void **last = NULL;
    for (int i = 0; i < 10000; i++) {
        void **node = in_chain(64);
        *node = last;
        last = node;
    }
    for (int i = 0; i < 1000; i++) {
        void *volatile *first = in_ring(48), *volatile *second = in_ring(48);
        *first = (void *)second;
        *second = (void *)first;
    }
}

int main(void)
{
    pthread_t thread;
    begin();
    CHECK(pthread_create(&thread, NULL, leave_deep_in_stack, (void *)behind_ended_thread) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    fill(holders[0], MOST_HOLDERS, 2000, behind_freed_block, 1010);
    fill(holders[1], 7, 200, behind_cached_block, 1000);
    fill(holders[2], 50, 40, behind_fast_block, 1000);
    leave_deep_in_stack((void *)behind_dead_frame);
    lose_linked();
    own_mapping(1000000);
    just_recorded(5000);
    free_holders();
    scrub();
    return finish();
}
