// Maps, partly unmaps and moves anonymous memory, directly and through malloc.
// build: gcc -O2 -g
// report: --source=mmap
// expect: leak_split_mapping 50331648
// expect: leak_moved_mapping 8388608
// expect: leak_large_block 41947136
// expect: clean_mapping 0
#include "target.h"
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)

static inline __attribute__((always_inline)) char *map(size_t size)
{
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

FRAME void leak_split_mapping(void)
{
    CHECK(munmap(map(64 * MIB) + 8 * MIB, 16 * MIB) == 0);
}
FRAME void leak_moved_mapping(void)
{
    CHECK(mremap(map(MIB), MIB, 8 * MIB, MREMAP_MAYMOVE) != MAP_FAILED);
}
FRAME void leak_large_block(void)
{
    keep(malloc(40 * MIB));
}
FRAME void clean_mapping(void)
{
    CHECK(munmap(map(5 * MIB), 5 * MIB) == 0);
}

int main(void)
{
    begin();
    clean_mapping();
    leak_moved_mapping();
    leak_large_block();
    leak_split_mapping();
    return finish();
}
