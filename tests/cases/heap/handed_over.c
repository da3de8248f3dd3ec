// Four threads free one another's blocks, and at once get those addresses back for their own.
// build: gcc -O2 -g -pthread
// build: gcc -O2 -g -pthread -ljemalloc
// build: gcc -O2 -g -pthread -ltcmalloc_minimal
// build: gcc -O2 -g -pthread -lmimalloc
// expect: leak_between_handovers 384000
// expect: clean_handover 0
#include "target.h"

#include <pthread.h>
#include <stdatomic.h>

static _Atomic(void *) slot;

FRAME void leak_between_handovers(void)
{
    keep(malloc(48));
}
FRAME void clean_handover(void)
{
    free(atomic_exchange(&slot, keep(malloc(48))));
}

static void *hand_over(void *unused)
{
    for (int i = 0; i < 200000; i++) {
        clean_handover();
        if (i % 100 == 0)
            leak_between_handovers();
    }
    return unused;
}

int main(void)
{
    pthread_t threads[4];
    begin();
    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, hand_over, NULL) == 0);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    free(slot);
    return finish();
}
