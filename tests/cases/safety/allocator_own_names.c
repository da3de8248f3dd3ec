// Uses an allocator through its own function names.
// build: gcc -O2 -g -DMIMALLOC -lmimalloc
// build: gcc -O2 -g -DTCMALLOC -ltcmalloc_minimal
// build: g++ -O2 -g -pthread -DTCMALLOC -l:libtcmalloc_minimal.a
// build: gcc -O2 -g
// expect: leak_by_own_names 7006
// expect: clean_by_own_names 0
#include "target.h"

#if defined MIMALLOC
#include <mimalloc.h>

FRAME void leak_by_own_names(void)
{
    keep(mi_zalloc(1000));
    keep(mi_realloc(keep(mi_malloc_small(10)), 2000));
    keep(mi_malloc_aligned(4000, 64));
    keep(mi_strdup("12345"));
}

FRAME void clean_by_own_names(void)
{
    mi_free_size(keep(mi_malloc(100)), 100);
    mi_free(keep(mi_calloc(3, 100)));
}
#elif defined TCMALLOC
#include <gperftools/tcmalloc.h>

FRAME void leak_by_own_names(void)
{
    keep(tc_realloc(keep(tc_malloc(10)), 3000));
    keep(tc_memalign(64, 4006));
}

FRAME void clean_by_own_names(void)
{
    tc_free_sized(keep(tc_malloc(100)), 100);
    tc_free(keep(tc_calloc(3, 100)));
}
#else
// Stands for a jemalloc that was built with a prefix of its own, and is not exported.
static char arena[1 << 16];
static size_t used, freed;

FRAME void *store_mallocx(size_t size, int flags)
{
    used += size + (size_t)flags;
    return arena + used - size;
}

FRAME void *store_malloc(size_t size)
{
    return keep(store_mallocx(size, 0));
}
FRAME void store_free(void *block)
{
    freed += block != NULL;
}

FRAME void leak_by_own_names(void)
{
    keep(store_malloc(3000));
    keep(store_mallocx(4006, 0));
}

FRAME void clean_by_own_names(void)
{
    store_free(keep(store_malloc(100)));
}
#endif

int main(void)
{
    begin();
    leak_by_own_names();
    clean_by_own_names();
    return finish();
}
