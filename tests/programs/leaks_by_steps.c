// For each line, one function leaks, one fills a cache or renews a block of it, and one frees at once.
// Each has one call to malloc, so a function is a site.
#include "target.h"

enum { CACHED = 3 };

FRAME void steady_leak(void)
{
    keep(malloc(10000));
}

FRAME void small_cache(int step)
{
    static void *blocks[CACHED];
    free(blocks[step % CACHED]);
    blocks[step % CACHED] = keep(malloc(50000));
}

FRAME void scratch(void)
{
    free(keep(malloc(64)));
}

int main(void)
{
    char byte;
    say("ready\n");
    for (int step = 0; read(0, &byte, 1) == 1 && byte == '\n'; step++) {
        small_cache(step);
        for (int i = 0; i < 100; i++)
            scratch();
        steady_leak();
        say("done\n");
    }
    return 0;
}
