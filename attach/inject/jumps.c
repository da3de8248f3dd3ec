#include "attach/inject/jumps.h"

#include "share/util/units.h"

#include <string.h>

bool jumps_plan(struct patch_plan *plan, struct modules *modules, struct symbol function,
                struct hook_call hook, struct error *error)
{
    enum { MAX_FUNCTION_SIZE = 256 << 10 };
    size_t size = MINIMUM(function.size, MAX_FUNCTION_SIZE);
    AUTO_FREE uint8_t *bytes = must_calloc(size + FUNCTION_CODE_SLACK, 1);
    if (!modules_read(modules, function.address, bytes, size))
        return fail(error, "its code cannot be read");
    // At the very end of a mapping the slack stays zero, which does not count as padding.
    modules_read(modules, function.address + size, bytes + size, FUNCTION_CODE_SLACK);
    return plan_add(plan, &modules->map, &(struct function_code){function.address, size, bytes}, hook, error);
}

static bool forwards(struct modules *modules, struct symbol function, uint64_t *next)
{
    enum { LONGEST = 64 };
    uint8_t bytes[LONGEST + FUNCTION_CODE_SLACK] = {0};
    struct function_code code = {function.address, MINIMUM(function.size, LONGEST), bytes};
    return modules_read(modules, code.address, bytes, code.size) && function_forwards(&code, next);
}

bool jumps_only_forwards(struct modules *modules, struct symbol function)
{
    enum { PLT_ENTRY_SIZE = 16 };
    uint64_t next;
    if (!forwards(modules, function, &next))
        return false;
    // An earlier jump of ours leads out of the module.
    return !next || (modules_containing(modules, next) &&
                     forwards(modules, (struct symbol){next, PLT_ENTRY_SIZE}, &next) && !next);
}

static bool site_holds(const struct target *target, const struct patch *patch, const uint8_t *expected)
{
    uint8_t bytes[MACHINE_JUMP_SIZE];
    return target_read(target, patch->site, bytes, sizeof bytes) &&
           memcmp(bytes, expected, sizeof bytes) == 0;
}

// A thread that is in a signal handler will return to the pc in the signal's frame.
static void move_signal_frames(const struct target *target, const struct patch_plan *plan, uint64_t sp)
{
    enum { SEARCHED_WORDS = 4096 };
    uint64_t words[SEARCHED_WORDS], start = ROUND_DOWN(sp, 8) - 8;
    uint8_t code[16];
    size_t pc_index = cpu_signal_frame_pc_offset / 8;
    ssize_t size = pread(target->memory, words, sizeof words, (off_t)start);
    for (size_t i = 0; size > 0 && i + pc_index < (size_t)size / 8; i++) {
        uint64_t pc = words[i + pc_index], moved = words[i] && pc ? plan_moved_pc(plan, pc) : pc;
        if (moved != pc && target_read(target, words[i], code, cpu_signal_return.size) &&
            memcmp(code, cpu_signal_return.bytes, cpu_signal_return.size) == 0)
            target_write(target, start + (i + pc_index) * 8, &moved, sizeof moved);
    }
}

// If the thread's pc is among the bytes to be overwritten, moves it to the same instruction in the thunk.
static bool move_thread(struct tracing *tracing, const struct patch_plan *plan, struct tracee *thread,
                        struct error *error)
{
    enum { PAGE_FAULT_TIMEOUT_US = 900000 };
    if (thread->stop == STOP_GONE)
        return true;
    if (plan_moved_pc(plan, all_stop_pc(thread)) != all_stop_pc(thread)) {
        if (!threads_halt(tracing, thread, monotonic_us() + PAGE_FAULT_TIMEOUT_US))
            return fail(error, "its thread %d does not stop; try again", thread->tid);
        CPU_PC(&thread->registers) = plan_moved_pc(plan, CPU_PC(&thread->registers));
        cpu_set_registers(thread->tid, &thread->registers);
        thread->cut.program = thread->registers;
    }
    move_signal_frames(tracing->target, plan, all_stop_sp(thread));
    return true;
}

// Moves the threads from index `*first` on, and advances that index.
static bool move_threads(struct tracing *tracing, const struct patch_plan *plan, const tracee_list *threads,
                         size_t *first, struct error *error)
{
    for (; *first < threads->count; ++*first) {
        if (!move_thread(tracing, plan, threads->items[*first], error))
            return false;
    }
    return true;
}

static bool write_thunks(const struct tracing *tracing, const struct patch_plan *plan, struct error *error)
{
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (patch->wanted && (!tracing_write_code(tracing, patch->thunk, patch->code, sizeof patch->code) ||
                              !site_holds(tracing->target, patch, patch->original) ||
                              !tracing_write_code(tracing, patch->site, patch->original, 1)))
            return fail(error, "its code changed meanwhile, or cannot be written; try again");
    }
    return true;
}

bool jumps_prepare(const struct tracing *tracing, const struct patch_plan *plan, struct error *error)
{
    return (tracing->stub.needs_poking && !tracing_stopped_thread(tracing)) ||
           write_thunks(tracing, plan, error);
}

// Sleeping threads that are not stopped are checked before each write. With many of them, one could wake and
// reach the code between its check and the write, so more of them are stopped.
bool jumps_stop_threads(struct all_stop *all, struct tracing *tracing, struct error *error)
{
    enum { MOST_SLEEPERS = 6 };
    size_t sleepers = 0;
    vector_for_each(thread, &tracing->threads)
        sleepers += (*thread)->activity.kind > ACTIVITY_RUNNING;
    return all_stop_init(all, tracing, sleepers > MOST_SLEEPERS ? ACTIVITY_FINISHABLE : ACTIVITY_RUNNING,
                         error);
}

// Threads are moved before the jumps are written. If we die in between, a thread in a thunk is safe with or
// without the jump.
bool jumps_write(struct all_stop *all, struct remote *borrowed, const struct patch_plan *plan,
                 struct error *error)
{
    struct tracing *tracing = all->tracing;
    uint64_t pc = CPU_PC(&borrowed->saved_registers);
    size_t moved = 0;
    if (tracing->stub.needs_poking && !write_thunks(tracing, plan, error))
        return false;
    if (plan_moved_pc(plan, pc) != pc)
        remote_move(borrowed, plan_moved_pc(plan, pc));
    if (!move_threads(tracing, plan, &all->sleepers, &(size_t){0}, error))
        return false;
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (!patch->wanted)
            continue;
        if (!site_holds(tracing->target, patch, patch->original))
            return fail(error, "its code changed meanwhile; try again");
        do {
            if (!move_threads(tracing, plan, &all->stopped, &moved, error) ||
                !all_stop_catch_sleepers(all, error))
                return false;
        } while (moved < all->stopped.count);
        if (!tracing_write_code(tracing, patch->site, patch->jump, sizeof patch->jump))
            return fail(error, "its code cannot be written; try again");
    }
    return all_stop_catch_sleepers(all, error) && move_threads(tracing, plan, &all->stopped, &moved, error);
}

bool jumps_present(const struct target *target, const struct patch_plan *plan)
{
    for (uint32_t i = 0; i < MINIMUM(plan->patch_count, PLAN_MAX_PATCHES); i++) {
        if (site_holds(target, &plan->patches[i], plan->patches[i].jump))
            return true;
    }
    return false;
}

// Poking needs a stopped thread, even if all of them sleep in calls that are better left alone.
static bool stop_for_writing(struct all_stop *all, struct tracing *tracing, struct error *error)
{
    enum { TIMEOUT_US = 1000000, RETRY_US = 2000 };
    threads_list(tracing);
    bool is_fine = jumps_stop_threads(all, tracing, error);
    for (uint64_t deadline = monotonic_us() + TIMEOUT_US;
         is_fine && tracing->stub.needs_poking && !tracing_stopped_thread(tracing);) {
        if (monotonic_us() >= deadline || !target_is_alive(tracing->target))
            return fail(error,
                        "this kernel lets us write its code only through a stopped thread, and none can "
                        "be stopped without harm");
        all_stop_deinit(all);
        tracing_sleep(tracing, RETRY_US);
        threads_list(tracing);
        is_fine = all_stop_init(all, tracing, ACTIVITY_FINISHABLE, error);
    }
    return is_fine;
}

void jumps_write_data(struct tracing *tracing, uint64_t address, const void *bytes, size_t size)
{
    struct all_stop all;
    struct error ignored;
    if (tracing_write_code(tracing, address, bytes, size) || !tracing->stub.needs_poking)
        return;
    if (stop_for_writing(&all, tracing, &ignored))
        tracing_write_code(tracing, address, bytes, size);
    all_stop_deinit(&all);
}

bool jumps_remove(struct tracing *tracing, const struct patch_plan *plan, struct error *error)
{
    struct all_stop all;
    bool is_fine = stop_for_writing(&all, tracing, error);
    for (uint32_t i = 0; is_fine && i < MINIMUM(plan->patch_count, PLAN_MAX_PATCHES); i++) {
        const struct patch *patch = &plan->patches[i];
        // The function's module may have been unloaded since.
        if (!site_holds(tracing->target, patch, patch->jump))
            continue;
        is_fine = all_stop_catch_sleepers(&all, error);
        if (is_fine && !tracing_write_code(tracing, patch->site, patch->original, sizeof patch->original) &&
            site_holds(tracing->target, patch, patch->jump))
            is_fine = fail(error, "its code cannot be written");
    }
    all_stop_deinit(&all);
    return is_fine;
}
