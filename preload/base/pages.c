#include "preload/base/pages.h"

#include "preload/base/limits.h"
#include "preload/base/recording.h"

#include <stdatomic.h>

enum { WRITABLE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

// The linker defines these at the start and the end of the library.
extern char image_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern char image_end[] __asm__("_end") __attribute__((visibility("hidden")));

static _Atomic bool may_be_locking;

// This has room for the table of Lua states and for as many threads as can be recorded.
static struct {
    void *start;
    size_t size;
} permanent[80];
static _Atomic uint32_t permanent_count;

static long map(size_t size, int flags, int fd)
{
    if (!may_be_locking)
        return SYSCALL(mmap, 0, size, WRITABLE, flags, fd, 0);
    // One page is mapped and unlocked first, because an unlocked mapping stays unlocked as it grows.
    long page = SYSCALL(mmap, 0, page_size, WRITABLE, flags, fd, 0);
    if (page < 0)
        return page;
    pages_unlock((void *)page, page_size);
    long grown = SYSCALL(mremap, page, page_size, size, MREMAP_MAYMOVE);
    if (grown < 0)
        unmap((void *)page, page_size);
    return grown;
}

void *map_private(size_t size)
{
    return mapping_or_null(map(size, ANONYMOUS, -1));
}

void *map_permanent(size_t size)
{
    void *start = map_private(size);
    uint32_t number = start ? atomic_fetch_add(&permanent_count, 1) : LENGTH(permanent);
    if (number < LENGTH(permanent)) {
        permanent[number].size = size;
        __atomic_store_n(&permanent[number].start, start, __ATOMIC_RELEASE);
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
    if (omits_limit_calls)
        return;
    long page = SYSCALL(mmap, 0, page_size, WRITABLE, ANONYMOUS, -1, 0);
    // The kernel refuses to drop a locked page.
    may_be_locking = page < 0 ? page == -EAGAIN : SYSCALL(madvise, page, page_size, MADV_DONTNEED) == -EINVAL;
    unmap(mapping_or_null(page), page_size);
    if (may_be_locking)
        pages_unlock_permanent();
}

void pages_unlock(void *start, size_t size)
{
    if (start && !omits_limit_calls)
        SYSCALL(munlock, start, size);
}

void pages_unlock_permanent(void)
{
    pages_unlock(image_start, (size_t)(image_end - image_start));
    for (uint32_t i = 0; i < MINIMUM(library_interface.mapped_page_count, PLAN_MAX_PAGES); i++)
        pages_unlock((void *)library_interface.plan.pages[i], page_size);
    for (size_t i = 0; i < LENGTH(permanent); i++) {
        void *start = __atomic_load_n(&permanent[i].start, __ATOMIC_ACQUIRE);
        pages_unlock(start, permanent[i].size);
    }
}

enum wire_failure pages_failure(void)
{
    return sandbox_forbidden_call(TO_MAP) ? WIRE_MAPPING_FORBIDDEN : WIRE_OUT_OF_RESOURCES;
}
