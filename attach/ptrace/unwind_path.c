#include "attach/ptrace/unwind_path.h"

#include "attach/ptrace/remote_stack.h"

#include <string.h>

// Returns the address of the code, or 0 if it is not in that range.
static uint64_t find_code(const struct target *target, uint64_t start, uint64_t end, struct cpu_code code)
{
    uint8_t block[16 << 10];
    for (uint64_t at = start; at + code.size <= end; at += sizeof block - code.size) {
        size_t size = MINIMUM(end - at, sizeof block);
        const uint8_t *found =
            target_read(target, at, block, size) ? memmem(block, size, code.bytes, code.size) : NULL;
        if (found)
            return at + (uint64_t)(found - block);
    }
    return 0;
}

void unwind_path_next(struct unwind_path *path, const struct modules *modules)
{
    enum { LONGEST_SEARCH = 16 << 10 };
    const struct module *libc = modules->libc;
    struct stub_path *places = &path->places;
    struct symbol simplest = module_symbol(modules, libc, "getppid");
    if (libc && !path->searched_to) {
        places->syscall = find_code(modules->target, simplest.address, simplest.address + simplest.size,
                                    stub_syscall_and_return);
        places->signal_return =
            find_code(modules->target, libc->image.code_start, libc->image.code_end, cpu_signal_return);
        path->searched_to = places->signal_return;
    }
    // The bytes may also be part of other instructions, which only unwind_path_check can tell.
    uint64_t pop = places->syscall && places->signal_return
                       ? find_code(modules->target, path->searched_to, places->signal_return + LONGEST_SEARCH,
                                   stub_pop_and_return)
                       : 0;
    path->searched_to = places->pop_and_return = pop + stub_pop_and_return.size - 1;
    if (!pop)
        *path = (struct unwind_path){.is_checked = true};
}

bool unwind_path_check(struct unwind_path *path, struct modules *modules, const struct cpu_registers *thread,
                       uint64_t program_pc)
{
    enum { FRAMES_BEFORE = 3 };
    struct remote_stack stack = {0};
    if (!path->is_checked) {
        remote_stack_read(&stack, modules, thread);
        path->is_checked =
            stack.pcs.count > FRAMES_BEFORE && stack.pcs.items[FRAMES_BEFORE] == program_pc - 1;
        vector_deinit(&stack.pcs);
    }
    return path->is_checked;
}
