// modules LIBRARY...: loads each, and leaks 100 bytes in the last 16. With MODULE, this is such a library.
#include "target.h"

#include <dlfcn.h>

#ifdef MODULE
FRAME void *leak_in_module(void)
{
    return keep(malloc(100));
}
#else
int main(int argc, char **argv)
{
    begin();
    for (int i = 1; i < argc; i++) {
        void *(*leak)(void) = keep(dlsym(keep(dlopen(argv[i], RTLD_NOW)), "leak_in_module"));
        if (argc - i <= 16)
            keep(leak());
    }
    return finish();
}
#endif
