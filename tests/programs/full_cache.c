// Fills a cache before it is ready. For each line, it replaces the oldest entries and leaks a little.
#include "target.h"

enum { ENTRIES = 20000, SIZE = 2000, PER_STEP = 500 };

FRAME void cache_put(void)
{
    static void *entries[ENTRIES];
    static size_t next;
    void **entry = &entries[next++ % ENTRIES];
    free(*entry);
    *entry = memset(keep(malloc(SIZE)), 1, SIZE);
}

FRAME void leak(void)
{
    keep(malloc(100));
}

int main(void)
{
    for (int i = 0; i < ENTRIES; i++)
        cache_put();
    say("ready\n");
    for (char byte; read(0, &byte, 1) == 1; say("done\n")) {
        for (int i = 0; i < PER_STEP; i++)
            cache_put();
        leak();
    }
    return 0;
}
