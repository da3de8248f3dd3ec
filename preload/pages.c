#include "preload/pages.h"

#include "preload/interface.h"
#include "preload/limits.h"

#include <stdatomic.h>

enum { WRITABLE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

// The linker's names for the library's first and last byte.
extern char image_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern char image_end[] __asm__("_end") __attribute__((visibility("hidden")));

static _Atomic bool may_be_locking;

// Enough for Lua's states and for the most threads that can be recorded.
static struct {
    void *start;
    size_t size;
} lasting[80];
static _Atomic uint32_t lasting_count;

static long map(size_t size, int flags, int fd)
{
    if (!may_be_locking)
        return SYSCALL(mmap, 0, size, WRITABLE, flags, fd, 0);
    // A mapping that is unlocked stays so as it grows.
    long page = SYSCALL(mmap, 0, MACHINE_PAGE_SIZE, WRITABLE, flags, fd, 0);
    if (page < 0)
        return page;
    pages_unlock((void *)page, MACHINE_PAGE_SIZE);
    long grown = SYSCALL(mremap, page, MACHINE_PAGE_SIZE, size, MREMAP_MAYMOVE);
    if (grown < 0)
        unmap((void *)page, MACHINE_PAGE_SIZE);
    return grown;
}

void *map_private(size_t size)
{
    return mapping_or_null(map(size, ANONYMOUS, -1));
}

void *map_private_for_good(size_t size)
{
    void *start = map_private(size);
    uint32_t number = start ? atomic_fetch_add(&lasting_count, 1) : LENGTH(lasting);
    if (number < LENGTH(lasting)) {
        lasting[number].size = size;
        __atomic_store_n(&lasting[number].start, start, __ATOMIC_RELEASE);
    }
    return start;
}

long map_shared(int fd, size_t size)
{
    return map(size, MAP_SHARED, fd);
}

void unmap(void *start, size_t size)
{
    if (start)
        SYSCALL(munmap, start, size);
}

void pages_expect_locking(void)
{
    may_be_locking = true;
}

void pages_detect_locking(void)
{
    if (!limits_may_call())
        return;
    long page = SYSCALL(mmap, 0, MACHINE_PAGE_SIZE, WRITABLE, ANONYMOUS, -1, 0);
    // The kernel refuses to drop a locked page.
    may_be_locking =
        page < 0 ? page == -EAGAIN : SYSCALL(madvise, page, MACHINE_PAGE_SIZE, MADV_DONTNEED) == -EINVAL;
    unmap(mapping_or_null(page), MACHINE_PAGE_SIZE);
    if (may_be_locking)
        pages_unlock_lasting();
}

void pages_unlock(void *start, size_t size)
{
    if (start && limits_may_call())
        SYSCALL(munlock, start, size);
}

void pages_unlock_lasting(void)
{
    pages_unlock(image_start, (size_t)(image_end - image_start));
    for (uint32_t i = 0; i < MINIMUM(library_interface.mapped_page_count, PLAN_MAX_PAGES); i++)
        pages_unlock((void *)library_interface.plan.pages[i], MACHINE_PAGE_SIZE);
    for (size_t i = 0; i < LENGTH(lasting); i++) {
        void *start = __atomic_load_n(&lasting[i].start, __ATOMIC_ACQUIRE);
        pages_unlock(start, lasting[i].size);
    }
}
