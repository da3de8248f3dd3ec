// One function leaks through 64 different paths, each of them smaller than the leak of another.
// With REBUILT, lines have moved, the first leaks twice as much, and the other nothing.
#include "target.h"

#ifdef REBUILT
#line 100
enum { PATH_BYTES = 2000, OTHER_BLOCKS = 0 };
#else
enum { PATH_BYTES = 1000, OTHER_BLOCKS = 1 };
#endif

FRAME void *by_many_paths(void)
{
    return keep(malloc(PATH_BYTES));
}
FRAME void *by_one_path(void)
{
    return keep(malloc(16000));
}
FRAME void *turn_right(unsigned path);

FRAME void *turn_left(unsigned path)
{
    return keep(path == 1 ? by_many_paths() : (path & 1 ? turn_left : turn_right)(path >> 1));
}
FRAME void *turn_right(unsigned path)
{
    return keep(path == 1 ? by_many_paths() : (path & 1 ? turn_left : turn_right)(path >> 1));
}

int main(void)
{
    begin();
    for (unsigned path = 64; path < 128; path++)
        turn_left(path);
    for (int i = 0; i < OTHER_BLOCKS; i++)
        by_one_path();
    return finish();
}
