// An allocator's caches still point to some of its blocks, which hides those; none that is held is reported.
// build: gcc -O2 -g -pthread -l:libjemalloc.so.2
// build: gcc -O2 -g -pthread -l:libtcmalloc_minimal.so.4
// build: gcc -O2 -g -pthread -lmimalloc
// record: --find-leaks
// report: --cost=unreachable
// expect: lose_small 1960000..2000000
// expect: lose_large 19000000..20000000
// expect: hold_in_list 0
#include "scrub.h"

static void *volatile list;

FRAME void lose_small(void)
{
    keep(calloc(1, 100));
}

FRAME void lose_large(void)
{
    keep(calloc(1, 100000));
}

FRAME void hold_in_list(size_t size)
{
    void **node = keep(calloc(1, size));
    *node = list;
    list = node;
}

int main(void)
{
    begin();
    for (size_t i = 0; i < 20000; i++) {
        lose_small();
        if (i % 100 == 0)
            lose_large();
        hold_in_list(i % 1000 ? 8 + i % 300 : 100000);
    }
    scrub();
    return finish();
}
