#include "attach/world.h"

#include "share/util/units.h"

#include <errno.h>

enum { QUIET_PATIENCE_US = 500000, QUIET_RETRY_US = 500, GLANCE_US = 5000, STOP_PATIENCE_US = 900000 };

static bool all_may_stop(const thread_list *threads)
{
    vector_for_each(tid, threads) {
        if (thread_activity(*tid).kind >= ACTIVITY_TRANSFER)
            return false;
    }
    return true;
}

void world_await_quiet(pid_t pid)
{
    thread_list threads = {0};
    for (uint64_t deadline = monotonic_us() + QUIET_PATIENCE_US; monotonic_us() < deadline;
         sleep_us(QUIET_RETRY_US)) {
        proc_list_threads(pid, &threads);
        if (all_may_stop(&threads))
            break;
    }
    vector_deinit(&threads);
}

static int compare_tids(const void *a, const void *b)
{
    return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

static bool seize(struct world *world, pid_t tid, struct error *error)
{
    struct tracee tracee;
    if (tracee_seize(&tracee, tid)) {
        tracee_interrupt(&tracee);
        vector_push(&world->threads, tracee);
    } else if (errno == EPERM && proc_has_address_space(tid)) {
        target_explain_refusal(tid, error);
        return false;
    }
    return true;
}

// Waiting threads first, so that the running ones are held for the shortest time.
static bool seize_new_threads(struct world *world, const thread_list *listed, const thread_list *known,
                              struct error *error)
{
    thread_list running = {0};
    bool seized = true;
    for (size_t i = 0; i < listed->count && seized; i++) {
        pid_t tid = listed->items[i];
        if (bsearch(&tid, known->items, known->count, sizeof tid, compare_tids))
            continue;
        struct activity activity = thread_activity(tid);
        if (activity.kind == ACTIVITY_TRANSFER)
            vector_push(&world->sleepers, tid);
        else if (activity.kind == ACTIVITY_RUNNING)
            vector_push(&running, tid);
        else if (activity.kind != ACTIVITY_GONE)
            seized = seize(world, tid, error);
    }
    for (size_t i = 0; i < running.count && seized; i++)
        seized = seize(world, running.items[i], error);
    vector_deinit(&running);
    return seized;
}

// A thread in uninterruptible sleep is as good as stopped: it stops before it runs any code again.
static bool wait_for_all(struct world *world, struct error *error)
{
    uint64_t start = monotonic_us();
    vector_for_each(tracee, &world->threads) {
        for (uint64_t until = start + GLANCE_US; tracee_wait(tracee, until) == STOP_NONE;
             until += GLANCE_US) {
            if (thread_activity(tracee->tid).kind == ACTIVITY_UNINTERRUPTIBLE)
                break;
            if (until - start > STOP_PATIENCE_US)
                return fail(error, "its thread %d does not stop; try again", tracee->tid);
        }
    }
    return true;
}

bool world_stop(struct world *world, pid_t pid, pid_t borrowed, struct error *error)
{
    *world = (struct world){0};
    thread_list listed = {0}, known = {0};
    vector_push(&known, borrowed);
    bool stopped = true;
    // A thread may start another before it stops. A pass that stops nobody new has seen them all.
    for (size_t before = SIZE_MAX; stopped && before != world->threads.count;) {
        before = world->threads.count;
        proc_list_threads(pid, &listed);
        stopped = seize_new_threads(world, &listed, &known, error) && wait_for_all(world, error);
        vector_for_each(tid, &listed)
            vector_push(&known, *tid);
        vector_sort(&known, compare_tids);
    }
    vector_deinit(&listed);
    vector_deinit(&known);
    return stopped;
}

void world_catch_sleepers(struct world *world)
{
    struct error ignored;
    vector_for_each(sleeper, &world->sleepers) {
        if (thread_activity(*sleeper).kind == ACTIVITY_RUNNING)
            seize(world, *sleeper, &ignored);
    }
    wait_for_all(world, &ignored);
}

void world_resume(struct world *world)
{
    // The running ones were stopped last. Any that has not stopped must not hold up the rest.
    for (size_t i = world->threads.count; i-- > 0;) {
        if (tracee_is_stopped(&world->threads.items[i]))
            tracee_release(&world->threads.items[i]);
    }
    vector_for_each(tracee, &world->threads)
        tracee_release(tracee);
    vector_deinit(&world->threads);
    vector_deinit(&world->sleepers);
}
