// The simplest leak, linked fully static and against musl.
// build: gcc -O2 -g -static
// build: musl-gcc -O2 -g
// refused: run attach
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
