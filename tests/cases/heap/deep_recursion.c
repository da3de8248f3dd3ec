// Leaks at the bottom of a recursion 2000 deep, entered from two different
// callers that only the outermost frames tell apart.
// build: gcc -O2 -g
// expect: leak_at_bottom 30000
// expect: enter_from_left 10000
// expect: enter_from_right 20000
#include "target.h"

#ifndef DEPTH
#define DEPTH 2000
#endif

FRAME void *leak_at_bottom(size_t bytes)
{
    return keep(malloc(bytes));
}

FRAME void *descend(int depth, size_t bytes)
{
    return keep(depth ? descend(depth - 1, bytes) : leak_at_bottom(bytes));
}

FRAME void enter_from_left(void)
{
    keep(descend(DEPTH, 10000));
}
FRAME void enter_from_right(void)
{
    keep(descend(DEPTH, 20000));
}

int main(void)
{
    begin();
    enter_from_left();
    enter_from_right();
    return finish();
}
