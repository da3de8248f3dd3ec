// A library is loaded into the gap between two of the program's own segments.
// build: gcc -O2 -g -no-pie -Wl,-z,max-page-size=0x400000,-z,separate-code
// lib: libnested.so gcc -O2 -g -shared -fPIC -DLIBRARY -Wl,-Ttext-segment=0x500000
// expect: leak_in_gap 7700
// expect: main 7700..20000
#include "target.h"

#ifdef LIBRARY
FRAME void leak_in_gap(void)
{
    keep(malloc(7700));
}
#else
#include <dlfcn.h>

int main(void)
{
    extern char __executable_start[];
    begin();
    void (*leak)(void) = keep(dlsym(keep(dlopen(beside_program("libnested.so"), RTLD_NOW)), "leak_in_gap"));
    CHECK((uintptr_t)leak > (uintptr_t)__executable_start && (uintptr_t)leak < (uintptr_t)main);
    leak();
    return finish();
}
#endif
