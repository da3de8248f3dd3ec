// Four threads, the main one included, allocate and free without pause until
// the first line. Sizes are beyond the thread cache, so arena locks are held often.
// build: gcc -O2 -g -pthread
// expect: leak_after_storm 77777
// expect: clean_storm 0
#include "target.h"
#include <pthread.h>

static _Atomic int stop;

FRAME void leak_after_storm(void)
{
    keep(malloc(77777));
}

FRAME void *clean_storm(void *watches_input)
{
    unsigned char *held[64] = {0};
    uint32_t random = 1;
    for (unsigned i = 0; !stop; i++) {
        random = random * 1664525 + 1013904223;
        unsigned slot = random >> 26;
        if (held[slot])
            CHECK(held[slot][0] == slot && held[slot][1099] == slot);
        free(held[slot]);
        held[slot] = keep(malloc(1100 + (random >> 8) % 8000));
        held[slot][0] = held[slot][1099] = slot;
        if (watches_input && i % 4096 == 0 && line_pending())
            stop = 1;
    }
    for (int slot = 0; slot < 64; slot++)
        free(held[slot]);
    return NULL;
}

int main(void)
{
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        CHECK(pthread_create(&threads[i], NULL, clean_storm, NULL) == 0);
    say("ready\n");
    clean_storm(threads);
    wait_line();
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    leak_after_storm();
    return finish();
}
