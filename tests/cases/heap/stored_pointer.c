// Allocates and frees through function pointers that were stored before
// "ready": in initialised data, in a heap object, and from dlsym.
// build: gcc -O2 -g
// build: gcc -O2 -g -fno-pie -no-pie
// expect: leak_via_data 11000
// expect: leak_via_heap 22000
// expect: leak_via_dlsym 33000
// expect: clean_stored_free 0
#include "target.h"
#include <dlfcn.h>

struct allocator {
    void *(*get)(size_t);
    void (*put)(void *);
};

static volatile struct allocator in_data = {malloc, free};
static volatile struct allocator *in_heap;
static void *(*volatile looked_up)(size_t);

FRAME void leak_via_data(void)
{
    keep(in_data.get(11000));
}
FRAME void leak_via_heap(void)
{
    keep(in_heap->get(22000));
}
FRAME void leak_via_dlsym(void)
{
    keep(looked_up(33000));
}
FRAME void clean_stored_free(void)
{
    in_heap->put(keep(malloc(44000)));
}

int main(void)
{
    in_heap = keep(malloc(sizeof *in_heap));
    in_heap->get = malloc;
    in_heap->put = free;
    looked_up = keep(dlsym(RTLD_DEFAULT, "malloc"));
    begin();
    leak_via_data();
    leak_via_heap();
    leak_via_dlsym();
    clean_stored_free();
    void *(*volatile fresh)(size_t) = malloc;
    CHECK(in_heap->get == fresh);
    return finish();
}
