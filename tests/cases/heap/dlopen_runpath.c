// Loads libraries that only the caller's context can find: one through the
// executable's RUNPATH, one through that library's RUNPATH, one through $ORIGIN.
// build: gcc -O2 -g -Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins
// lib: plugins/libouter.so gcc -O2 -g -shared -fPIC -DOUTER -Wl,--enable-new-dtags,-rpath,$ORIGIN/private
// lib: plugins/private/libinner.so gcc -O2 -g -shared -fPIC -DLEAF=leak_in_inner
// lib: plugins/libsibling.so gcc -O2 -g -shared -fPIC -DLEAF=leak_in_sibling
// expect: leak_in_outer 1500
// expect: leak_in_inner 2500
// expect: leak_in_sibling 3500
#include "target.h"
#include <dlfcn.h>

#ifdef LEAF
FRAME void LEAF(size_t bytes)
{
    keep(malloc(bytes));
}
#else
static void load_and_call(const char *file, const char *function, size_t bytes)
{
    void *library = dlopen(file, RTLD_LAZY);
    CHECK(library != NULL);
    ((void (*)(size_t))keep(dlsym(library, function)))(bytes);
}

#ifdef OUTER
FRAME void leak_in_outer(size_t bytes)
{
    keep(malloc(bytes));
}

FRAME void outer_entry(size_t bytes)
{
    leak_in_outer(bytes);
    load_and_call("libinner.so", "leak_in_inner", 2500);
    load_and_call("$ORIGIN/libsibling.so", "leak_in_sibling", 3500);
}
#else
int main(void)
{
    begin();
    load_and_call("libouter.so", "outer_entry", 1500);
    return finish();
}
#endif
#endif
