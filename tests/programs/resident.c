// Grows its resident memory in the way that its argument names.
#include "target.h"

#include <pthread.h>
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)

enum { PAGE = 4096 };

static char *map(size_t size, int sharing, int advice)
{
    char *start =
        mmap(NULL, size + 2 * MIB, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(start != MAP_FAILED);
    start += -(uintptr_t)start % (2 * MIB);
    madvise(start, size, advice);
    return start;
}

static inline __attribute__((always_inline)) void touch(volatile char *start, size_t size)
{
    for (size_t at = 0; at < size; at += PAGE)
        start[at] = 1;
}

FRAME void touch_kept(char *start, size_t size)
{
    touch(start, size);
}

FRAME void touch_dropped(char *start, size_t size)
{
    touch(start, size);
}

FRAME void read_then_write(char *start, size_t size)
{
    for (volatile char *page = start; page < start + size; page += PAGE) {
        CHECK(*page == 0);
        *page = 1;
    }
}

FRAME void touch_huge(char *start, size_t size)
{
    touch(start, size);
}

// Few enough faults for the kernel's ring to hold them all.
static void fault(void)
{
    char *start = map(MIB, MAP_PRIVATE, MADV_NOHUGEPAGE);
    touch_kept(start, MIB / 4);
    touch_dropped(start + MIB / 4, MIB / 4);
    CHECK(madvise(start + MIB / 4, MIB / 8, MADV_DONTNEED) == 0 && munmap(start + 3 * MIB / 8, MIB / 8) == 0);
    read_then_write(start + MIB / 2, MIB / 8);
    touch_huge(map(2 * MIB, MAP_PRIVATE, MADV_HUGEPAGE), 2 * MIB);
}

static void *fragment(void *unused)
{
    enum { BLOCKS = 250000, SIZE = 1000 };
    void **all = keep(malloc(BLOCKS * sizeof *all));
    for (int i = 0; i < BLOCKS; i++)
        all[i] = memset(keep(malloc(SIZE)), 1, SIZE);
    for (int i = 0; i < BLOCKS; i++)
        free(i % 10 == 9 ? NULL : all[i]);
    return unused;
}

static void *use_stack(void *unused)
{
    char deep[4 * MIB];
    keep(memset(deep, 1, sizeof deep));
    say("done\n");
    wait_line();
    return unused;
}

static void in_thread(void *(*work)(void *))
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 * MIB);
    CHECK(pthread_create(&thread, &attributes, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    begin();
    if (strcmp(argv[1], "faults") == 0)
        fault();
    if (strcmp(argv[1], "burst") == 0)
        memset(map(128 * MIB, MAP_PRIVATE, MADV_NOHUGEPAGE), 1, 128 * MIB);
    if (strcmp(argv[1], "vast") == 0)
        memset(map(65536 * MIB, MAP_PRIVATE, MADV_NOHUGEPAGE), 1, MIB);
    if (strcmp(argv[1], "fragments") == 0) {
        fragment(NULL);
        in_thread(fragment);
    }
    if (strcmp(argv[1], "everything") != 0)
        return finish();
    for (int i = 0; i < 32; i++)
        keep(memset(keep(malloc(MIB)), 1, MIB));
    memset(map(64 * MIB, MAP_PRIVATE, MADV_NOHUGEPAGE), 1, 64 * MIB);
    memset(map(8 * MIB, MAP_SHARED, MADV_NOHUGEPAGE), 1, 8 * MIB);
    in_thread(use_stack);
    return 0;
}
