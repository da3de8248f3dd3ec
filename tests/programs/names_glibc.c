// Says which glibc it runs on, and leaks a block. It is valid C++ too.
#include "target.h"

#include <gnu/libc-version.h>

FRAME void leak_on_this_glibc(void)
{
    keep(malloc(4321));
}

int main(void)
{
    say("glibc ");
    say(gnu_get_libc_version());
    say("\n");
    begin();
    leak_on_this_glibc();
    return finish();
}
