#include "preload/hooks/allocators/arenas.h"

#include "preload/hooks/allocators/blocks.h"

typedef int name_to_mib(const char *name, size_t *mib, size_t *length);
typedef int control_by_name(const char *name, void *old, size_t *old_size, void *new, size_t new_size);
typedef int control_by_mib(const size_t *mib, size_t length, void *old, size_t *old_size, void *new,
                           size_t new_size);

size_t arenas_find_mib(union mallctl_hook hook, const char *name, size_t mib[LONGEST_MIB])
{
    size_t length = LONGEST_MIB;
    return hook.name_to_mib && ((name_to_mib *)(uintptr_t)hook.name_to_mib)(name, mib, &length) == 0 ? length
                                                                                                     : 0;
}

// Returns UINT32_MAX if the control cannot be read.
static uint32_t read_control(uintptr_t control, union mallctl_hook hook, const char *name)
{
    uint32_t value = UINT32_MAX;
    size_t size = sizeof value, mib[LONGEST_MIB],
           length = hook.is_by_mib ? arenas_find_mib(hook, name, mib) : 0;
    if (length)
        ((control_by_mib *)control)(mib, length, &value, &size, NULL, 0);
    else if (!hook.is_by_mib)
        ((control_by_name *)control)(name, &value, &size, NULL, 0);
    return value;
}

uint32_t arenas_ask(uintptr_t control, union mallctl_hook hook)
{
    uint32_t index = read_control(control, hook, "thread.arena");
    return index < MOST_ARENAS && index >= read_control(control, hook, "opt.narenas") ? index + 1 : 0;
}

// The address may be in the function's first bytes, or in its thunk. A module that is gone has no patches in
// use.
static bool is_jemallocs(uintptr_t address)
{
    const struct patch_plan *plan = &library_interface.plan;
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (patch->is_in_use &&
            (address - patch->thunk < THUNK_SIZE || patch->site - address < MACHINE_JUMP_SIZE))
            return patch->is_jemallocs;
    }
    return false;
}

// Where jemalloc's functions have a prefix, the thread's blocks also come from another allocator.
void arenas_tell(struct recorder *recorder, uintptr_t frame, uintptr_t original)
{
    const struct patch_plan *plan = &library_interface.plan;
    struct thread_state *self = recorder->thread;
    struct told_arena *told = &recorder->arena;
    if (told->original != original)
        *told = (struct told_arena){told->number, is_jemallocs(original), original};
    // Fork handlers run with jemalloc's locks held.
    if (self->arena == ARENA_UNKNOWN && told->is_jemallocs && self->fork == NOT_FORKING)
        self->arena = is_jemallocs(plan->mallctl)
                          ? arenas_ask(plan->mallctl, (union mallctl_hook){.datum = plan->mallctl_datum})
                          : 0;
    uint32_t number = told->is_jemallocs && self->arena != ARENA_UNKNOWN ? self->arena : 0;
    if (number != told->number)
        record_release(self, recorder, frame, WIRE_THREAD_ARENA, number);
    told->number = number;
    recorder->watches_arena = self->arena != 0;
}
