#include "preload/patching.h"

#include "preload/pages.h"

#include <fcntl.h>
#include <string.h>

int patching_map_pages(struct library_interface *interface)
{
    for (; interface->mapped_page_count < interface->plan.page_count; interface->mapped_page_count++) {
        uint64_t wanted = interface->plan.pages[interface->mapped_page_count];
        long page = SYSCALL(mmap, wanted, MACHINE_PAGE_SIZE, PROT_READ | PROT_EXEC,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        if (page < 0)
            return (int)page;
        // Before Linux 4.17 the address is only a hint.
        if ((uint64_t)page != wanted) {
            unmap((void *)page, MACHINE_PAGE_SIZE);
            return -EEXIST;
        }
    }
    return 0;
}

// Through /proc where possible: that works under a policy against writable code too.
static long write_code(long memory_fd, uintptr_t address, const uint8_t *bytes, size_t size)
{
    if (memory_fd >= 0 && SYSCALL(pwrite64, memory_fd, bytes, size, address) == (long)size)
        return 0;
    uintptr_t start = ROUND_DOWN(address, MACHINE_PAGE_SIZE);
    size_t length = ROUND_UP(address + size, MACHINE_PAGE_SIZE) - start;
    // Executable throughout, since other threads may be running other thunks on the page.
    long result = SYSCALL(mprotect, start, length, PROT_READ | PROT_WRITE | PROT_EXEC);
    if (result != 0)
        return result;
    memcpy((void *)address, bytes, size);
    return SYSCALL(mprotect, start, length, PROT_READ | PROT_EXEC);
}

int patching_apply(const struct patch_plan *plan)
{
    const struct patch *end = plan->patches + plan->patch_count;
    // The plan may have been made from files, and a debugger may have set a breakpoint since.
    for (const struct patch *patch = plan->patches; patch < end; patch++) {
        if (patch->wanted && memcmp((const void *)patch->site, patch->original, sizeof patch->original) != 0)
            return -ESTALE;
    }
    long memory_fd = SYSCALL(openat, AT_FDCWD, "/proc/self/mem", O_WRONLY | O_CLOEXEC), result = 0;
    for (const struct patch *patch = plan->patches; patch < end && result == 0; patch++) {
        if (!patch->wanted)
            continue;
        result = write_code(memory_fd, patch->thunk, patch->code, sizeof patch->code);
        if (result == 0)
            result = write_code(memory_fd, patch->site, patch->jump, sizeof patch->jump);
    }
    if (memory_fd >= 0)
        SYSCALL(close, memory_fd);
    return (int)result;
}
