#include "attach/jumps.h"

#include "attach/world.h"
#include "share/patch/plan.h"
#include "share/util/units.h"

#include <string.h>

static bool site_holds(const struct target *target, const struct patch *patch, const uint8_t *expected)
{
    uint8_t bytes[MACHINE_JUMP_SIZE];
    return target_read(target, patch->site, bytes, sizeof bytes) &&
           memcmp(bytes, expected, sizeof bytes) == 0;
}

// A thread that is in a signal handler will return to the pc in the signal's frame.
static void move_signal_frames(const struct target *target, const struct patch_plan *plan, uint64_t sp,
                               uint64_t signal_return)
{
    enum { SEARCHED_WORDS = 4096 };
    uint64_t words[SEARCHED_WORDS], start = ROUND_DOWN(sp, 8) - 8;
    size_t pc_index = cpu_signal_frame_pc_offset / 8;
    ssize_t size = pread(target->memory, words, sizeof words, (off_t)start);
    for (size_t i = 0; size > 0 && i + pc_index < (size_t)size / 8; i++) {
        uint64_t pc = words[i + pc_index], moved = words[i] == signal_return ? plan_moved_pc(plan, pc) : pc;
        if (moved != pc)
            target_write(target, start + (i + pc_index) * 8, &moved, sizeof moved);
    }
}

// Sends threads that stand among the bytes to be overwritten to the same instruction in the thunk.
static void move_threads(const struct target *target, const struct patch_plan *plan, struct world *world,
                         size_t first, uint64_t signal_return)
{
    for (size_t i = first; i < world->threads.count; i++) {
        struct tracee *tracee = &world->threads.items[i];
        if (!tracee_is_stopped(tracee))
            continue;
        uint64_t moved = plan_moved_pc(plan, CPU_PC(&tracee->registers));
        if (moved != CPU_PC(&tracee->registers)) {
            CPU_PC(&tracee->registers) = moved;
            cpu_set_registers(tracee->tid, &tracee->registers);
        }
        move_signal_frames(target, plan, CPU_SP(&tracee->registers), signal_return);
    }
}

static bool write_thunks(const struct target *target, const struct patch_plan *plan, struct error *error)
{
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (patch->wanted && !target_write(target, patch->thunk, patch->code, sizeof patch->code))
            return fail(error, "our code cannot be written into it");
    }
    return true;
}

static bool write_sites(const struct target *target, const struct patch_plan *plan, struct error *error)
{
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (patch->wanted && (!site_holds(target, patch, patch->original) ||
                              !target_write(target, patch->site, patch->jump, sizeof patch->jump)))
            return fail(error, "its code changed meanwhile, or cannot be written; try again");
    }
    return true;
}

static void tell_stack_pointers(const struct target *target, const struct world *world, uint64_t address)
{
    struct attach_request request;
    size_t count = 0;
    vector_for_each(tracee, &world->threads) {
        if (tracee_is_stopped(tracee) && count < LENGTH(request.stack_pointers))
            request.stack_pointers[count++] = CPU_SP(&tracee->registers);
    }
    if (count)
        target_write(target, address, request.stack_pointers, count * sizeof *request.stack_pointers);
}

bool jumps_write(struct remote *borrowed, const struct patch_plan *plan, uint64_t stack_pointers,
                 struct error *error)
{
    const struct target *target = borrowed->target;
    uint64_t signal_return = borrowed->libc.signal_return, pc = CPU_PC(&borrowed->saved_registers);
    struct world world;
    if (!write_thunks(target, plan, error))
        return false;
    bool written = world_stop(&world, target->pid, borrowed->tracee.tid, error);
    if (written) {
        // Moved first: a thread in a thunk is safe with or without the jump, should we die now.
        size_t stopped = world.threads.count;
        if (plan_moved_pc(plan, pc) != pc)
            remote_move(borrowed, plan_moved_pc(plan, pc));
        move_threads(target, plan, &world, 0, signal_return);
        written = write_sites(target, plan, error);
        world_catch_sleepers(&world);
        move_threads(target, plan, &world, stopped, signal_return);
        tell_stack_pointers(target, &world, stack_pointers);
    }
    world_resume(&world);
    return written;
}

bool jumps_present(const struct target *target, const struct patch_plan *plan)
{
    for (uint32_t i = 0; i < MINIMUM(plan->patch_count, PLAN_MAX_PATCHES); i++) {
        if (site_holds(target, &plan->patches[i], plan->patches[i].jump))
            return true;
    }
    return false;
}

typedef VECTOR(uint64_t) address_list;

// With the gate shut, a thread that was once seen outside the hooks never uses the session again.
static bool await_idle(const struct target *target, address_list *busy_words)
{
    enum { PATIENCE_US = 1000000, RETRY_US = 500 };
    for (uint64_t deadline = monotonic_us() + PATIENCE_US; busy_words->count && monotonic_us() < deadline;) {
        uint64_t busy = 0;
        if (target_read(target, *vector_last(busy_words), &busy, sizeof busy) && busy)
            sleep_us(RETRY_US);
        else
            busy_words->count--;
    }
    return busy_words->count == 0;
}

bool jumps_remove(const struct target *target, const struct library_interface *library, bool *idle,
                  struct error *error)
{
    const struct patch_plan *plan = &library->plan;
    const uint64_t shut = 0;
    address_list busy_words = {0};
    struct world world;
    target_write(target, library->gate, &shut, sizeof shut);
    world_await_quiet(target->pid);
    bool stopped = world_stop(&world, target->pid, 0, error);
    for (uint32_t i = 0; stopped && i < MINIMUM(plan->patch_count, PLAN_MAX_PATCHES); i++) {
        const struct patch *patch = &plan->patches[i];
        // The function's module may have been unloaded since.
        if (site_holds(target, patch, patch->jump))
            target_write(target, patch->site, patch->original, sizeof patch->original);
    }
    // A thread that did not stop may be inside a hook. The sleepers are not: no hook blocks in a write.
    bool all_seen = stopped;
    vector_for_each(tracee, &world.threads) {
        all_seen &= tracee->stop != STOP_NONE;
        if (tracee_is_stopped(tracee))
            vector_push(&busy_words, CPU_THREAD_POINTER(&tracee->registers) + (uint64_t)library->busy_offset);
    }
    world_resume(&world);
    *idle = all_seen && await_idle(target, &busy_words);
    vector_deinit(&busy_words);
    return stopped;
}
