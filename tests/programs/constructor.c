// A library that leaks before main.
#include "target.h"

FRAME __attribute__((constructor)) void leak_in_constructor(void)
{
    keep(malloc(4321));
}
