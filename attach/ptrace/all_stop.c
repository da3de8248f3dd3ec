#include "attach/ptrace/all_stop.h"

#include "share/util/units.h"

#include <fcntl.h>

enum { POLL_US = 5000, STOP_TIMEOUT_US = 900000, MOST_OPEN_FILES = 16 };

static bool interrupt(struct all_stop *all, struct tracee *tracee, struct error *error)
{
    *error->text = '\0';
    if (!threads_seize(all->tracing, tracee, error))
        return !*error->text;
    if (!tracee_is_stopped(tracee))
        tracee_interrupt(tracee);
    vector_push(&all->stopped, tracee);
    return true;
}

// A thread that must first take a signal stops at the entry of its handler.
static bool wait_for(struct all_stop *all, struct tracee *tracee, uint64_t start, struct error *error)
{
    struct activity now = tracee->activity;
    for (uint64_t until = now.kind == ACTIVITY_UNINTERRUPTIBLE ? 0 : start + POLL_US;;
         until = monotonic_us() + POLL_US) {
        if (tracing_wait(all->tracing, tracee, until) != STOP_NONE)
            break;
        activity_update(&now, all->tracing->modules, tracee->tid);
        if (now.kind == ACTIVITY_UNINTERRUPTIBLE) {
            tracee->activity = now;
            return true;
        }
        if (monotonic_us() - start > STOP_TIMEOUT_US)
            return fail(error, "its thread %d does not stop; try again", tracee->tid);
    }
    if (threads_halt(all->tracing, tracee, start + STOP_TIMEOUT_US) &&
        tracee->activity.kind == ACTIVITY_RUNNING)
        threads_protect_bystanders(all->tracing, tracee);
    return true;
}

static bool wait_from(struct all_stop *all, size_t first, struct error *error)
{
    uint64_t start = monotonic_us();
    for (size_t i = first; i < all->stopped.count; i++) {
        if (!wait_for(all, all->stopped.items[i], start, error))
            return false;
    }
    return true;
}

static bool may_stop(const struct tracee *tracee, enum activity_kind most_harmful)
{
    return tracee->activity.kind <= most_harmful || tracee->activity.kind == ACTIVITY_UNINTERRUPTIBLE;
}

static bool stop_or_leave(struct all_stop *all, struct tracee *tracee, enum activity_kind most_harmful,
                          struct error *error)
{
    if (tracee->is_bystander)
        return interrupt(all, tracee, error);
    if (tracee->activity.kind == ACTIVITY_RUNNING ||
        !activity_is_unchanged(&tracee->activity, tracee->tid, -1))
        activity_update(&tracee->activity, all->tracing->modules, tracee->tid);
    if (may_stop(tracee, most_harmful))
        return tracee->activity.kind == ACTIVITY_GONE || interrupt(all, tracee, error);
    vector_push(&all->sleepers, tracee);
    vector_push(&all->sleeper_files,
                all->sleepers.count <= MOST_OPEN_FILES ? proc_open(tracee->tid, "syscall", O_RDONLY) : -1);
    return true;
}

// Sleeping threads are stopped first, so that the running ones are held for the shortest time. Threads with
// children come last, when their SIGCHLD can no longer interrupt the others.
enum turn { TURN_SLEEPING, TURN_RUNNING, TURN_PARENT, TURNS };

static enum turn turn_of(const struct tracee *tracee)
{
    if (tracee->is_parent)
        return TURN_PARENT;
    return tracee->activity.kind == ACTIVITY_RUNNING ? TURN_RUNNING : TURN_SLEEPING;
}

static bool stop_from(struct all_stop *all, size_t first, enum activity_kind most_harmful,
                      struct error *error)
{
    const tracee_list *threads = &all->tracing->threads;
    tracee_list turns[TURNS] = {0};
    size_t stopped = all->stopped.count;
    bool is_fine = true;
    for (size_t i = first; i < threads->count; i++) {
        if (!threads->items[i]->is_borrowed)
            vector_push(&turns[turn_of(threads->items[i])], threads->items[i]);
    }
    for (enum turn turn = 0; turn < TURNS; turn++) {
        for (size_t i = 0; i < turns[turn].count && is_fine; i++)
            is_fine = stop_or_leave(all, turns[turn].items[i], most_harmful, error);
        vector_deinit(&turns[turn]);
    }
    return is_fine && wait_from(all, stopped, error);
}

// A thread may start another thread before it stops.
static bool stop_new_threads(struct all_stop *all, enum activity_kind most_harmful, struct error *error)
{
    for (size_t count; (count = threads_list_new(all->tracing)) > 0;) {
        if (!stop_from(all, all->tracing->threads.count - count, most_harmful, error))
            return false;
    }
    return true;
}

bool all_stop_init(struct all_stop *all, struct tracing *tracing, enum activity_kind most_harmful,
                   struct error *error)
{
    *all = (struct all_stop){tracing};
    vector_for_each(thread, &tracing->threads)
        most_harmful = (*thread)->is_parent ? ACTIVITY_FINISHABLE : most_harmful;
    return stop_from(all, 0, most_harmful, error) && stop_new_threads(all, most_harmful, error) &&
           all_stop_catch_sleepers(all, error);
}

// A sleeper that has woken and gone to sleep elsewhere may wake again at once, so it is stopped if possible.
bool all_stop_catch_sleepers(struct all_stop *all, struct error *error)
{
    for (;;) {
        size_t stopped = all->stopped.count;
        for (size_t i = all->sleepers.count; i-- > 0;) {
            struct tracee *sleeper = all->sleepers.items[i];
            if (!sleeper->is_bystander &&
                activity_is_unchanged(&sleeper->activity, sleeper->tid, all->sleeper_files.items[i]))
                continue;
            close_fd_at(&all->sleeper_files.items[i]);
            vector_remove(&all->sleeper_files, i);
            vector_remove(&all->sleepers, i);
            if (!stop_or_leave(all, sleeper, ACTIVITY_FINISHABLE, error))
                return false;
        }
        if (all->stopped.count == stopped)
            return true;
        if (!wait_from(all, stopped, error) || !stop_new_threads(all, ACTIVITY_FINISHABLE, error))
            return false;
    }
}

void all_stop_deinit(struct all_stop *all)
{
    vector_for_each(tracee, &all->stopped) {
        tracee_poll(*tracee);
        if ((*tracee)->is_parent)
            threads_release(all->tracing, *tracee);
    }
    // The running threads were stopped last, so they are released first.
    for (size_t i = all->stopped.count; i-- > 0;)
        threads_release(all->tracing, all->stopped.items[i]);
    vector_for_each(file, &all->sleeper_files)
        close_fd_at(file);
    vector_deinit(&all->sleeper_files);
    vector_deinit(&all->stopped);
    vector_deinit(&all->sleepers);
}

uint64_t all_stop_sp(const struct tracee *tracee)
{
    return tracee_is_stopped(tracee) ? CPU_SP(&tracee->registers) : tracee->activity.sp;
}

uint64_t all_stop_pc(const struct tracee *tracee)
{
    return tracee_is_stopped(tracee) ? CPU_PC(&tracee->registers) : tracee->activity.pc;
}
