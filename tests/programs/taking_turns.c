// Two threads hold a block each, at different addresses, but never at the same time.
#include "target.h"

#include <pthread.h>

static _Atomic long turn;

FRAME void hold_briefly(void)
{
    free(keep(malloc(100000)));
}

static void *take_turns(void *first)
{
    for (long mine = (long)first; mine < 20000; mine += 2) {
        while (turn != mine)
            sched_yield();
        hold_briefly();
        turn = mine + 1;
    }
    return NULL;
}

int main(void)
{
    pthread_t thread;
    begin();
    CHECK(pthread_create(&thread, NULL, take_turns, (void *)1) == 0);
    take_turns(NULL);
    CHECK(pthread_join(thread, NULL) == 0);
    return finish();
}
