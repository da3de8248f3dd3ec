// Leaks from a function that is inlined twice over. The test reads the line numbers off the comments.
#include "target.h"

static inline __attribute__((always_inline)) void *inner(size_t size)
{
    return keep(malloc(size)); // in inner
}

static inline __attribute__((always_inline)) void *middle(size_t size)
{
    return keep(inner(2 * size)); // in middle
}

static FRAME void outer(void)
{
    keep(middle(1234)); // in outer
}

int main(void)
{
    begin();
    outer(); // in main
    return finish();
}
