// Until the first line, lives in the loader, so that memattach has to wait for one of its own calls.
#include "target.h"

#include <dlfcn.h>

FRAME void leak_after_loop(void)
{
    keep(malloc(1357));
}

int main(void)
{
    say("ready\n");
    while (!line_pending())
        CHECK(dlclose(keep(dlopen("libm.so.6", RTLD_NOW))) == 0);
    wait_line();
    leak_after_loop();
    return finish();
}
