#include "preload/base/memory.h"

#include "preload/base/recording.h"

#include <linux/futex.h>

enum page_state page_probe(uintptr_t address)
{
    enum { NO_SUCH_OPERATION = -1, KERNEL_SIGSET_SIZE = 8, UNLIKELY_WORD = 0x5bd1e995 };
    uintptr_t page = page_round_down(address);
    // The kernel copies the new signal mask in before it rejects the operation.
    long result = page ? SYSCALL(rt_sigprocmask, NO_SUCH_OPERATION, page, 0, KERNEL_SIGSET_SIZE) : -EFAULT;
    if (result == -EINVAL)
        return PAGE_READABLE;
    // If that call is denied, a futex wait serves too, since it starts by reading its word.
    if (result != -EFAULT)
        result = SYSCALL(futex, page, FUTEX_WAIT_PRIVATE, UNLIKELY_WORD, &(struct timespec){0});
    if (result == -EFAULT)
        return PAGE_UNREADABLE;
    return result == -EAGAIN || result == -ETIMEDOUT || result == -EINTR ? PAGE_READABLE : PAGE_UNKNOWN;
}

enum page_state range_probe(struct page_cache *cache, uintptr_t address, size_t size)
{
    if (address < page_size || address + size < address)
        return PAGE_UNREADABLE;
    for (uintptr_t page = page_round_down(address); page < address + size; page += page_size) {
        uintptr_t *known = cache ? &cache->pages[page / page_size % LENGTH(cache->pages)] : &(uintptr_t){0};
        enum page_state state = *known == page ? PAGE_READABLE : page_probe(page);
        if (state != PAGE_READABLE)
            return state;
        *known = page;
    }
    return PAGE_READABLE;
}

bool range_is_readable_cached(struct page_cache *cache, uintptr_t address, size_t size)
{
    enum page_state state = range_probe(cache, address, size);
    if (state == PAGE_UNKNOWN)
        recording_note_failed_probe();
    return state == PAGE_READABLE;
}
