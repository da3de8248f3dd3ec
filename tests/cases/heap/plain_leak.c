// The simplest leak, also in an unoptimised build and one without debug information.
// build: gcc -O2 -g
// build: gcc -O0 -g
// build: gcc -O2
// expect: leak_plain 123456
#include "target.h"

FRAME void leak_plain(void)
{
    keep(malloc(123456));
}

int main(void)
{
    begin();
    leak_plain();
    return finish();
}
