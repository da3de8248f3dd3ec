// Holds two large blocks for an instant each, the larger one first.
#include <stdlib.h>

static void *volatile kept;

__attribute__((noipa)) void small_spike(void)
{
    free(kept = malloc(100 << 20));
    kept = NULL;
}

__attribute__((noipa)) void large_spike(void)
{
    free(kept = malloc(200 << 20));
    kept = NULL;
}

// With an argument, it instead holds 20 MB and keeps replacing them.
int main(int argc, char **argv)
{
    enum { BLOCKS = 20000 };
    static void *volatile blocks[BLOCKS];
    for (int i = 0; argc > 1 && i < atoi(argv[1]) * BLOCKS; i++) {
        free(blocks[i % BLOCKS]);
        blocks[i % BLOCKS] = malloc(1000);
    }
    if (argc == 1) {
        large_spike();
        small_spike();
    }
    return 0;
}
