// Before any recording, it gets many small blocks and two large ones. Then it fills the large ones, or with
// an argument replaces a few of the small ones again and again.
#include "target.h"

enum { LARGE = 24 << 20, SMALL = 400, COUNT = 100000 };

int main(int argc, char **argv)
{
    static void *small[COUNT];
    char *large[] = {keep(malloc(LARGE)), keep(malloc(LARGE))};
    (void)argv;
    for (int i = 0; i < COUNT; i++)
        small[i] = keep(memset(malloc(SMALL), 1, SMALL));
    begin();
    for (int i = 0; argc == 1 && i < 2; i++)
        keep(memset(large[i], 1, LARGE));
    for (int i = 0; argc > 1 && i < 3 * COUNT; i += 7) {
        free(small[i % COUNT]);
        small[i % COUNT] = keep(memset(malloc(SMALL), 1, SMALL));
    }
    return finish();
}
