// Frees and resizes blocks that were allocated before "ready".
// build: gcc -O2 -g
// expect: leak_grown_old_block 500000
// expect: leak_at_old_address 64000
// expect: clean_old_blocks 0
#include "target.h"

static void *old[1100];

FRAME void clean_old_blocks(void)
{
    for (int i = 0; i < 1100; i++)
        old[i] = keep(malloc(64));
}

FRAME void leak_grown_old_block(void *block)
{
    keep(realloc(block, 5000));
}
FRAME void leak_at_old_address(void)
{
    keep(malloc(64));
}

int main(void)
{
    clean_old_blocks();
    begin();
    for (int i = 0; i < 1000; i++) {
        free(old[i]);
        leak_at_old_address();
    }
    for (int i = 1000; i < 1100; i++)
        leak_grown_old_block(old[i]);
    return finish();
}
