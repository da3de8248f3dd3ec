// Loads one library with RTLD_DEEPBIND, with RTLD_NODELETE, and into a namespace of its own, where it
// gets a second libc with a second malloc. Then it loads an allocator that the program did not have.
// build: gcc -O2 -g -Wl,--as-needed -lmimalloc
// lib: libplugin.so gcc -O2 -g -shared -fPIC -DLIBRARY
// expect: with_deepbind 1100
// expect: with_nodelete 2200
// expect: in_own_namespace 6600
// expect: from_late_allocator 4400
#include "target.h"

#ifdef LIBRARY
FRAME void leak_in_plugin(size_t size)
{
    keep(malloc(size));
}
#else
#include <dlfcn.h>

typedef void *allocating(size_t);

static allocating *function_in(void *library, const char *name)
{
    return (allocating *)keep(dlsym(keep(library), name));
}

FRAME void with_deepbind(allocating *leak)
{
    leak(1100), keep(leak);
}
FRAME void with_nodelete(allocating *leak)
{
    leak(2200), keep(leak);
}
FRAME void in_own_namespace(allocating *leak)
{
    leak(3300), keep(leak);
}
FRAME void from_late_allocator(allocating *allocate)
{
    keep(allocate(4400));
}

int main(void)
{
    const char *plugin = "$ORIGIN/libplugin.so";
    char *path = beside_program("libplugin.so");
    begin();
    void *library = dlopen(plugin, RTLD_NOW | RTLD_DEEPBIND);
    with_deepbind(function_in(library, "leak_in_plugin"));
    CHECK(dlclose(library) == 0);
    for (int i = 0; i < 2; i++) {
        library = dlmopen(LM_ID_NEWLM, path, RTLD_NOW);
        in_own_namespace(function_in(library, "leak_in_plugin"));
        CHECK(dlclose(library) == 0);
    }
    library = dlopen(plugin, RTLD_LAZY | RTLD_GLOBAL | RTLD_NODELETE);
    allocating *leak = function_in(library, "leak_in_plugin");
    CHECK(dlclose(library) == 0);
    with_nodelete(leak);
    from_late_allocator(function_in(dlopen("libmimalloc.so", RTLD_NOW), "mi_malloc"));
    return finish();
}
#endif
