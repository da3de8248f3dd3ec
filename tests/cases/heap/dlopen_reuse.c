// Loads a library, unloads it, and loads a different one of the same layout,
// which lands at the same address. Both leak, also from their constructors.
// build: gcc -O2 -g
// lib: libfirst.so gcc -O2 -g -shared -fPIC -DLEAK=leak_in_aaa -DINIT=leak_ctor_aaa -DBYTES=11100
// lib: libsecond.so gcc -O2 -g -shared -fPIC -DLEAK=leak_in_bbb -DINIT=leak_ctor_bbb -DBYTES=22200
// expect: leak_in_aaa 33300
// expect: leak_in_bbb 66600
// expect: leak_ctor_aaa 3330
// expect: leak_ctor_bbb 6660
#include "target.h"

#ifdef LEAK
FRAME void LEAK(void)
{
    keep(malloc(BYTES));
}
FRAME __attribute__((constructor)) void INIT(void)
{
    keep(malloc(BYTES / 10));
}
#else
#include <dlfcn.h>

static uintptr_t visit(const char *file, const char *function)
{
    char *path = beside_program(file);
    void *library = keep(dlopen(path, RTLD_NOW));
    void (*call)(void) = keep(dlsym(library, function));
    call();
    CHECK(dlclose(library) == 0);
    CHECK(dlopen(path, RTLD_NOW | RTLD_NOLOAD) == NULL);
    return (uintptr_t)call;
}

int main(void)
{
    int same_address = 0;
    begin();
    for (int i = 0; i < 3; i++) {
        uintptr_t first = visit("libfirst.so", "leak_in_aaa");
        same_address += first == visit("libsecond.so", "leak_in_bbb");
    }
    CHECK(same_address > 0);
    return finish();
}
#endif
