// Commits parts of reservations, one of them older than an attach; maps over parts of mappings; and
// makes calls that fail, which must change nothing and keep their errno.
// build: gcc -O2 -g
// record: --track=mmap
// report: --source=mmap --ignore=[reserved]
// expect: reserve 0
// expect: commit_older 3145728
// expect: commit_newer 4194304
// expect: map_under 6291456
// expect: map_over 2097152
// expect: map_file 8192
// expect: fail_to_map 0
#include "target.h"

#include <fcntl.h>
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)

enum { USABLE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static inline __attribute__((always_inline)) char *mapped(void *start)
{
    CHECK(start != MAP_FAILED);
    return start;
}

FRAME char *reserve(void)
{
    return mapped(mmap(NULL, 1024 * MIB, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0));
}

FRAME void commit_older(char *start)
{
    CHECK(mprotect(start + MIB, 3 * MIB, USABLE) == 0);
}

FRAME void commit_newer(char *start)
{
    CHECK(mprotect(start, 5 * MIB, USABLE) == 0);
}

FRAME char *map_under(void)
{
    return mapped(mmap(NULL, 8 * MIB, USABLE, ANONYMOUS, -1, 0));
}

FRAME void map_over(char *start)
{
    mapped(mmap(start + MIB, 2 * MIB, USABLE, ANONYMOUS | MAP_FIXED, -1, 0));
}

FRAME void map_file(void)
{
    int fd = open("/proc/self/exe", O_RDONLY);
    mapped(mmap(NULL, 5000, PROT_READ, MAP_PRIVATE, fd, 4096));
    CHECK(close(fd) == 0);
}

FRAME void fail_to_map(char *start)
{
    CHECK(mmap(NULL, MIB, USABLE, MAP_PRIVATE, -1, 0) == MAP_FAILED && errno == EBADF);
    CHECK(munmap(start + 1, MIB) == -1 && errno == EINVAL);
    CHECK(mremap(start, MIB, 2 * MIB, 0) == MAP_FAILED && errno == ENOMEM);
}

int main(void)
{
    char *older = reserve();
    begin();
    char *newer = reserve(), *under = map_under();
    commit_older(older);
    commit_newer(newer);
    CHECK(mprotect(newer, MIB, PROT_NONE) == 0 && mprotect(newer, 0, USABLE) == 0);
    CHECK(mprotect(newer + MIB, MIB, PROT_READ) == 0);
    map_over(under);
    map_file();
    fail_to_map(under + 4 * MIB);
    return finish();
}
