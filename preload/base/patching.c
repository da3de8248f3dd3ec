#include "preload/base/patching.h"

#include "preload/base/pages.h"
#include "preload/base/recording.h"
#include "share/elf/overwritten.h"

#include <fcntl.h>
#include <string.h>

int patching_map_pages(struct library_interface *interface)
{
    for (; interface->mapped_page_count < interface->plan.page_count; interface->mapped_page_count++) {
        uint64_t wanted = interface->plan.pages[interface->mapped_page_count];
        long page = SYSCALL(mmap, wanted, page_size, PROT_READ | PROT_EXEC,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        if (page < 0)
            return (int)page;
        // Before Linux 4.17 the address is only a hint.
        if ((uint64_t)page != wanted) {
            unmap((void *)page, page_size);
            return -EEXIST;
        }
    }
    return 0;
}

// Writes through /proc/self/mem if possible, since that works even under a policy against writable code.
static long write_code(long memory_fd, uintptr_t address, const uint8_t *bytes, size_t size)
{
    if (memory_fd >= 0 && SYSCALL(pwrite64, memory_fd, bytes, size, address) == (long)size) {
        machine_flush_code(address, size);
        return 0;
    }
    uintptr_t start = page_round_down(address);
    size_t length = page_round_up(address + size) - start;
    // The page stays executable, because other threads may be running other thunks on it.
    long result = SYSCALL(mprotect, start, length, PROT_READ | PROT_WRITE | PROT_EXEC);
    if (result != 0)
        return result;
    memcpy((void *)address, bytes, size);
    machine_flush_code(address, size);
    return SYSCALL(mprotect, start, length, PROT_READ | PROT_EXEC);
}

// One aligned store replaces the jump, so a thread runs either the old instruction or the new one.
static long write_jump_at_once(const struct patch *patch)
{
    uintptr_t start = page_round_down(patch->site);
    uint64_t *word = (uint64_t *)ROUND_DOWN(patch->site, sizeof *word), old = *word, new = old;
    size_t offset = patch->site % sizeof *word;
    memcpy((char *)&new + offset, patch->jump, sizeof patch->jump);
    long result = SYSCALL(mprotect, start, page_size, PROT_READ | PROT_WRITE | PROT_EXEC);
    if (result != 0)
        return result;
    __atomic_compare_exchange_n(word, &old, new, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    machine_flush_code(patch->site, sizeof patch->jump);
    return SYSCALL(mprotect, start, page_size, PROT_READ | PROT_EXEC);
}

static int apply(const struct patch_plan *plan, bool is_running)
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
            result = is_running ? write_jump_at_once(patch)
                                : write_code(memory_fd, patch->site, patch->jump, sizeof patch->jump);
    }
    if (memory_fd >= 0)
        SYSCALL(close, memory_fd);
    return (int)result;
}

int patching_apply(const struct patch_plan *plan)
{
    return apply(plan, false);
}

int patching_apply_again(struct patch_plan *plan, uint32_t known)
{
    static const uint8_t none[MACHINE_JUMP_SIZE - 1];
    plan_keep_replacements(plan, known);
    for (struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        // No thread can stand in the middle of a single instruction.
        patch->wanted &= memcmp(patch->moved_to + 1, none, sizeof none) == 0 &&
                         patch->site % sizeof(uint64_t) + MACHINE_JUMP_SIZE <= sizeof(uint64_t);
    }
    return apply(plan, true);
}

void patching_start_session(void)
{
    struct patch_plan *plan = &library_interface.plan;
    for (struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++)
        patch->is_in_use = patch->wanted;
}

void patching_forget_module(uintptr_t start, uintptr_t end)
{
    struct patch_plan *plan = &library_interface.plan;
    for (struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (patch->site - start < end - start)
            patch->is_in_use = false;
    }
}

bool patching_has_jumps_in(uintptr_t start, uintptr_t end)
{
    const struct patch_plan *plan = &library_interface.plan;
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (patch->site - start < end - start)
            return true;
    }
    return false;
}

static bool read_pages(void *context, uint64_t address, void *bytes, size_t size)
{
    const uintptr_t *bounds = context;
    if (address < bounds[0] || address + size > bounds[1])
        return false;
    memcpy(bytes, (const void *)address, size);
    return true;
}

uintptr_t patching_find_lost(uintptr_t start, uintptr_t end)
{
    return plan_find_lost(&library_interface.plan,
                          &(struct byte_source){read_pages, (uintptr_t[]){start, end}}, start, end);
}

// The lock holds the session's id, so a child that was forked while it was held finds it free.
bool patching_lock(void)
{
    enum { TIMEOUT_MS = 2000 };
    uint64_t session = library_interface.session_id;
    for (int waited_ms = 0;
         __atomic_exchange_n(&library_interface.planning_session, session, __ATOMIC_SEQ_CST) == session;
         waited_ms++) {
        if (waited_ms == TIMEOUT_MS)
            return false;
        system_wait(NULL, 1);
    }
    return true;
}

void patching_unlock(void)
{
    __atomic_store_n(&library_interface.planning_session, 0, __ATOMIC_SEQ_CST);
}

uintptr_t patching_thunk_of(uintptr_t function)
{
    const struct patch_plan *plan = &library_interface.plan;
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (patch->site - function < MACHINE_JUMP_SIZE &&
            memcmp((const void *)patch->site, patch->jump, sizeof patch->jump) == 0)
            return patch->thunk;
    }
    return 0;
}
