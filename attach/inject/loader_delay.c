#include "attach/inject/loader_delay.h"

#include "attach/inject/jumps.h"
#include "attach/inject/loader_locks.h"
#include "attach/ptrace/remote_stack.h"
#include "share/util/units.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static const char *const names[] = {"fork", "dl_iterate_phdr"};

static bool plan_jump(struct loader_delay *delay, struct modules *modules, size_t index, struct error *error)
{
    enum { FIFTH_ARGUMENT = 4 };
    delay->functions[index] = module_symbol(modules, modules->libc, names[index]);
    struct hook_call hook = {delay->routine, FIFTH_ARGUMENT};
    return jumps_plan(&delay->plan, modules, delay->functions[index], hook, error) ||
           fail(error,
                "its function %s cannot be patched safely: %s; if a debugger or uprobe is on it, remove that",
                names[index], error->text);
}

// The routine takes the place of a first thunk, which is planned only to choose the page.
static bool make_plan(struct loader_delay *delay, struct modules *modules, struct error *error)
{
    modules_forget_pages(modules);
    memset(&delay->plan, 0, sizeof delay->plan);
    delay->routine = 0;
    if (!plan_jump(delay, modules, 0, error))
        return false;
    delay->plan.patches[0].wanted = false;
    delay->routine = delay->plan.patches[0].thunk;
    return plan_jump(delay, modules, 0, error) && plan_jump(delay, modules, 1, error);
}

// Maps the page for the thunks. It tries again if another thread has just mapped something at the planned
// address.
static bool map_page(struct loader_delay *delay, struct remote *borrowed, struct error *error)
{
    enum { TRIES = 8, FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE };
    long page = -EEXIST, ignored;
    for (int try = 0; try < TRIES && page == -EEXIST; try++) {
        if (try > 0)
            modules_refresh(borrowed->tracing->modules);
        if (!make_plan(delay, borrowed->tracing->modules, error) ||
            !remote_syscall(borrowed, SYS_mmap,
                            (uint64_t[6]){delay->plan.pages[0], (uint64_t)getpagesize(),
                                          PROT_READ | PROT_EXEC, FLAGS, -1UL},
                            &page, error))
            return false;
        // Before Linux 4.17 the address is only a hint.
        if (page >= 0 && (uint64_t)page != delay->plan.pages[0]) {
            remote_syscall(borrowed, SYS_munmap, (uint64_t[6]){(uint64_t)page, (uint64_t)getpagesize()},
                           &ignored, error);
            page = -EEXIST;
        }
    }
    struct cpu_code code = stub_delay_code();
    if (page < 0)
        return fail(error, "it cannot map memory for our code: %s; check its limits and security policy",
                    strerror((int)-page));
    return (tracing_write_code(borrowed->tracing, delay->routine, code.bytes, code.size) ||
            fail(error, TARGET_ENDED)) &&
           jumps_prepare(borrowed->tracing, &delay->plan, error);
}

static bool is_delayed_function(const struct loader_delay *delay, uint64_t pc)
{
    for (size_t i = 0; i < LENGTH(delay->functions); i++) {
        if (pc - delay->functions[i].address < delay->functions[i].size)
            return true;
    }
    return false;
}

// Returns true if a delayed function is among the thread's callers. Unwinding is slow, so it is done only if
// the stack contains an address in one of them.
static bool is_called_by_one(const struct loader_delay *delay, const struct tracee *thread)
{
    enum { SEARCHED_WORDS = 4096 };
    uint64_t words[SEARCHED_WORDS];
    ssize_t size =
        pread(delay->tracing->target->memory, words, sizeof words, (off_t)ROUND_DOWN(all_stop_sp(thread), 8));
    bool is_suspect = false, is_called = false;
    for (ssize_t i = 0; i < size / 8 && !is_suspect; i++)
        is_suspect = is_delayed_function(delay, words[i]);
    if (!is_suspect)
        return false;
    struct remote_stack stack = {0};
    struct cpu_registers known = {0};
    CPU_SP(&known) = all_stop_sp(thread);
    CPU_PC(&known) = all_stop_pc(thread);
    remote_stack_read(&stack, delay->tracing->modules,
                      tracee_is_stopped(thread) ? &thread->cut.program : &known);
    vector_for_each(pc, &stack.pcs)
        is_called |= is_delayed_function(delay, *pc);
    vector_deinit(&stack.pcs);
    return is_called;
}

static bool has_passed_entry(const struct loader_delay *delay, const struct tracee *thread)
{
    uint64_t pc = all_stop_pc(thread);
    // A thread in our page is on its way into the function, unless it is sleeping there.
    if (pc - delay->plan.pages[0] < (uint64_t)getpagesize())
        return !tracee_is_stopped(thread) || cpu_syscall(&thread->registers).number < 0;
    return is_delayed_function(delay, pc) || is_called_by_one(delay, thread);
}

static bool none_has_passed(const struct loader_delay *delay, const tracee_list *threads)
{
    vector_for_each(thread, threads) {
        if ((*thread)->stop != STOP_GONE && has_passed_entry(delay, *thread))
            return false;
    }
    return true;
}

static void write_delay(const struct loader_delay *delay, struct stub_delay value)
{
    jumps_write_data(delay->tracing, delay->routine + stub_delay_code().size, &value, sizeof value);
}

bool loader_delay_start(struct loader_delay *delay, struct remote *borrowed, bool *is_clear,
                        struct error *error)
{
    struct tracing *tracing = borrowed->tracing;
    struct all_stop all;
    // The borrowed thread may have started another just before it stopped.
    threads_list_new(tracing);
    *is_clear = tracing->threads.count == 1;
    if (*is_clear)
        return true;
    bool is_first = !delay->tracing;
    // The first try changes nothing while a lock is held, because that lock may never be released.
    if (!delay->was_tried && !loader_locks_are_free(tracing->modules))
        return delay->was_tried = true;
    if (is_first && !map_page(delay, borrowed, error))
        return false;
    delay->tracing = tracing;
    delay->since_us = delay->since_us ? delay->since_us : monotonic_us();
    write_delay(delay, (struct stub_delay){machine_counter() + STUB_LONGEST_DELAY,
                                           CPU_THREAD_POINTER(&borrowed->saved_registers)});
    bool is_fine = jumps_stop_threads(&all, tracing, error) &&
                   (!is_first || jumps_write(&all, borrowed, &delay->plan, error));
    *is_clear = is_fine && loader_locks_are_free(tracing->modules) && none_has_passed(delay, &all.stopped) &&
                none_has_passed(delay, &all.sleepers);
    all_stop_deinit(&all);
    return is_fine;
}

void loader_delay_end(struct loader_delay *delay)
{
    if (delay->since_us)
        write_delay(delay, (struct stub_delay){0});
    delay->since_us = 0;
}

void loader_delay_deinit(struct loader_delay *delay)
{
    struct error ignored;
    loader_delay_end(delay);
    if (delay->tracing)
        jumps_remove(delay->tracing, &delay->plan, &ignored);
}
