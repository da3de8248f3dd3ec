// Four functions, each of which leads by another cost.
#include "target.h"

FRAME void leak(void)
{
    for (int i = 0; i < 5; i++)
        keep(malloc(10000));
}

// Only the last block is freed by the very next event.
FRAME void burst(void)
{
    void *blocks[100];
    for (int i = 0; i < 100; i++)
        blocks[i] = keep(malloc(50000));
    for (int i = 99; i >= 0; i--)
        free(blocks[i]);
}

FRAME void scratch(void)
{
    for (int i = 0; i < 1000; i++)
        free(keep(malloc(64)));
}

FRAME void grow(void)
{
    void *block = keep(malloc(100));
    free(keep(realloc(block, 200)));
}

int main(void)
{
    begin();
    leak();
    burst();
    leak();
    scratch();
    grow();
    return finish();
}
