#include "attach/freeze/freeze.h"

#include "attach/base/signals.h"
#include "attach/freeze/running.h"
#include "share/linux/memory_limits.h"
#include "share/protocol/library.h"
#include "share/protocol/wire.h"
#include "share/util/units.h"

#include <fcntl.h>

// A fork does not freeze shared memory, so up to this much of it is saved during the pause.
enum { MOST_SHARED_BYTES = 16 << 20 };

static void find_own_memory(struct freeze *freeze)
{
    const struct target *target = freeze->target;
    struct description *description = &freeze->description;
    uint64_t interface = modules_symbol(&freeze->modules, ROLE_OURS, LIBRARY_SYMBOL_NAME).address,
             address = 0;
    if (!interface || !target_read(target, interface + offsetof(struct library_interface, wire_header),
                                   &address, sizeof address))
        return;
    AUTO_FREE struct wire_header *header = aligned_alloc(_Alignof(struct wire_header), sizeof *header);
    size_t first = offsetof(struct wire_header, recorders);
    if (!address || !header || !target_read(target, address, header, first))
        return;
    size_t count = MINIMUM(header->stream_count, WIRE_MAX_STREAMS);
    vector_push(&description->own,
                (struct range){header->session_start, header->session_start + header->session_size});
    if (!target_read(target, address + first, header->recorders, count * sizeof *header->recorders))
        return;
    for (size_t i = 0; i < count; i++) {
        if (header->recorders[i])
            vector_push(&description->own,
                        (struct range){header->recorders[i], header->recorders[i] + header->recorder_size});
    }
}

static bool save_what_is_not_frozen(struct freeze *freeze, const struct freeze_map *map, struct error *error)
{
    uint64_t room = MOST_SHARED_BYTES;
    vector_for_each(mapping, &map->mappings) {
        uint64_t size = mapping->region.end - mapping->region.start;
        bool is_shared = (mapping->region.flags & (REGION_SHARED | REGION_NO_POINTERS)) == REGION_SHARED;
        bool is_left_out = mapping->trait == FORK_LEAVES_OUT && freeze->request->method == FREEZE_BY_COPY;
        if (!is_left_out && (!is_shared || size > room))
            continue;
        room -= is_left_out ? 0 : size;
        if (!description_save(&freeze->description, freeze->target, mapping))
            return fail(error, "we have no memory left to save its shared mappings in");
    }
    return true;
}

static void describe_threads(struct description *description, const tracee_list *threads)
{
    vector_for_each(thread, threads) {
        if ((*thread)->stop != STOP_GONE)
            description_add_thread(description, (*thread)->tid, &(*thread)->activity,
                                   tracee_is_stopped(*thread) ? &(*thread)->cut.program : NULL);
    }
}

static bool stop_threads(struct freeze *freeze, struct error *error)
{
    freeze->stopped_us = monotonic_us();
    freeze->is_paused = true;
    if (!all_stop_init(&freeze->all, &freeze->tracing, ACTIVITY_TIMED, error))
        return false;
    describe_threads(&freeze->description, &freeze->all.stopped);
    describe_threads(&freeze->description, &freeze->all.sleepers);
    find_own_memory(freeze);
    return target_is_alive(freeze->target) || fail(error, TARGET_ENDED_OR_EXECED);
}

// This function and the others that take a context run as jobs of the tracer.
static bool pause_program(void *context, struct error *error)
{
    struct freeze *freeze = context;
    threads_init(&freeze->tracing, &freeze->modules);
    freeze->is_tracing = true;
    threads_list(&freeze->tracing);
    if (!stop_threads(freeze, error))
        return false;
    if (freeze->request->method == FREEZE_REGISTERS_ONLY)
        return true;
    freeze_map_init(&freeze->frozen, target_view(freeze->target));
    return save_what_is_not_frozen(freeze, &freeze->frozen, error);
}

static bool copy_program(void *context, struct error *error)
{
    struct freeze *freeze = context;
    const struct remote *remote = &freeze->borrowing.remote;
    freeze_map_init(&freeze->before, target_view(freeze->target));
    threads_init(&freeze->tracing, &freeze->modules);
    freeze->is_tracing = true;
    freeze->is_borrowing = copy_is_possible(&freeze->tracing, &freeze->before, freeze->request->force,
                                            !freeze->pause_option, error) &&
                           copy_borrow_thread(&freeze->borrowing, &freeze->tracing, error);
    if (!freeze->is_borrowing)
        return false;
    description_add_thread(&freeze->description, remote->tracee->tid, NULL, &remote->tracee->cut.program);
    return stop_threads(freeze, error) && save_what_is_not_frozen(freeze, &freeze->before, error) &&
           copy_make(&freeze->copy, &freeze->borrowing.remote, error);
}

static void end_tracing(struct freeze *freeze)
{
    if (freeze->is_tracing)
        threads_deinit(&freeze->tracing);
    freeze->is_tracing = false;
}

// The tracer stays alive as long as the copy does, so it must explicitly detach from a thread that stops
// late.
static bool watch(void *context, struct error *error)
{
    struct freeze *freeze = context;
    if (freeze->is_paused)
        return all_stop_catch_sleepers(&freeze->all, error);
    if (freeze->is_tracing)
        tracing_sleep(&freeze->tracing, 0);
    if (freeze->is_tracing && !tracing_has_stragglers(&freeze->tracing))
        end_tracing(freeze);
    return true;
}

static bool resume(void *context, struct error *error)
{
    struct freeze *freeze = context;
    // Threads are released in the opposite order to that in which they were stopped; see
    // threads_protect_bystanders.
    if (freeze->is_paused)
        all_stop_deinit(&freeze->all);
    if (freeze->is_borrowing)
        return_thread(&freeze->borrowing);
    if (freeze->is_paused)
        freeze->pause_us = monotonic_us() - freeze->stopped_us;
    if (freeze->is_borrowing && freeze->copy.pid)
        copy_settle(&freeze->copy);
    freeze->is_borrowing = freeze->is_paused = false;
    return watch(freeze, error);
}

// The tracer also runs this job if memattach dies.
static bool unfreeze(void *context, struct error *error)
{
    struct freeze *freeze = context;
    resume(freeze, error);
    end_tracing(freeze);
    return !freeze->copy.pid || copy_remove(&freeze->copy, freeze->target->pid, error);
}

// Memory that the program marked as not to be forked after we read its map is neither copied nor saved.
static bool nothing_was_left_out(const struct freeze *freeze, struct error *error)
{
    struct freeze_map after;
    bool is_whole = true;
    freeze_map_init(&after, target_view(freeze->target));
    vector_for_each(mapping, &after.mappings) {
        bool was_saved = mapping->trait != FORK_LEAVES_OUT;
        for (size_t i = 0; i < freeze->description.saved.count && !was_saved; i++) {
            const struct frozen_region *saved = &freeze->description.saved.items[i].region;
            was_saved = saved->start <= mapping->region.start && saved->end >= mapping->region.end;
        }
        is_whole &= was_saved;
    }
    freeze_map_deinit(&after);
    return is_whole || fail(error, "it keeps marking memory as not to be copied");
}

static bool hold_still(struct freeze *freeze, struct error *error)
{
    const struct freeze_request *request = freeze->request;
    struct error ignored;
    bool is_still =
        tracer_run(&freeze->tracer, request->method == FREEZE_BY_COPY ? copy_program : pause_program, error);
    if (freeze->copy.pid)
        copy_guard_start(&freeze->guard, freeze->copy.pid);
    is_still = is_still && (!request->while_stopped || request->while_stopped(request->context, error));
    if (request->method == FREEZE_BY_PAUSE)
        return is_still;
    tracer_run(&freeze->tracer, resume, &ignored);
    if (!is_still)
        return false;
    if (request->method == FREEZE_REGISTERS_ONLY) {
        freeze->description.is_running = true;
        running_save(&freeze->description, freeze->target, &freeze->before, &freeze->frozen);
        return true;
    }
    freeze_map_init(&freeze->frozen, freeze->copy.pid);
    return nothing_was_left_out(freeze, error);
}

static bool open_descriptors(struct freeze *freeze, struct error *error)
{
    pid_t view = target_view(freeze->target), frozen = freeze->copy.pid ? freeze->copy.pid : view;
    freeze->description.shared_room = cgroup_room_shared_with(view);
    if (!description_finish(&freeze->description, &freeze->frozen, error))
        return false;
    freeze->fds[FROZEN_DESCRIPTION] = take_fd(&freeze->description.fd);
    freeze->fds[FROZEN_MEMORY] = proc_open(frozen, "mem", O_RDONLY);
    if (freeze->fds[FROZEN_MEMORY] < 0 || !freeze->frozen.mappings.count)
        return fail(error, "it, or our copy of it, was killed meanwhile");
    // If the kernel has no pagemap, the reader gets /dev/null and reads all pages.
    const pid_t owners[] = {[FROZEN_PAGEMAP] = frozen, [FROZEN_LIVE_PAGEMAP] = view};
    for (size_t i = FROZEN_PAGEMAP; i <= FROZEN_LIVE_PAGEMAP; i++) {
        freeze->fds[i] = proc_open(owners[i], "pagemap", O_RDONLY);
        freeze->fds[i] = freeze->fds[i] < 0 ? open("/dev/null", O_RDONLY | O_CLOEXEC) : freeze->fds[i];
    }
    return true;
}

// A refusal of ptrace is reported on its own, because the advice to pause the program would not help.
static bool may_trace(const struct target *target, struct error *error)
{
    tracer_await_other(target_view(target));
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    if (target->memory >= 0 && proc_status_number(status, "TracerPid") <= 0)
        return true;
    target_explain_refusal(target_view(target), error);
    return false;
}

static void suggest_pause(const struct freeze *freeze, struct error *error)
{
    if (freeze->pause_option && target_is_alive(freeze->target))
        error_set(error, "%s. With %s it is examined without a copy, and stands still meanwhile", error->text,
                  freeze->pause_option);
}

bool freeze_init(struct freeze *freeze, const struct target *target, const struct freeze_request *request,
                 struct error *error)
{
    *freeze = (struct freeze){target, .pause_option = request->pause_option, .request = request};
    memset(freeze->fds, -1, sizeof freeze->fds);
    if (!may_trace(target, error) || !description_init(&freeze->description, error))
        return false;
    modules_init(&freeze->modules, target);
    tracer_init(&freeze->tracer, target, unfreeze, freeze);
    freeze->has_tracer = true;
    // These are read before and after the pause, because many descriptors would make the pause long.
    description_add_kernel_words(&freeze->description, target);
    signals_hold_job_control(true);
    bool makes_copy = request->method == FREEZE_BY_COPY;
    bool frozen =
        (!makes_copy || copy_guard_init(&freeze->guard, target, error)) && hold_still(freeze, error);
    signals_hold_job_control(freeze->is_paused);
    if (!frozen && makes_copy)
        suggest_pause(freeze, error);
    if (frozen)
        description_add_kernel_words(&freeze->description, target);
    frozen = frozen && open_descriptors(freeze, error);
    description_deinit(&freeze->description);
    freeze_map_deinit(&freeze->before);
    freeze_map_deinit(&freeze->frozen);
    return frozen;
}

void freeze_tick(struct freeze *freeze)
{
    struct error ignored;
    if (freeze->is_paused ? freeze->all.sleepers.count > 0 : freeze->is_tracing)
        tracer_run(&freeze->tracer, watch, &ignored);
}

bool freeze_lost_copy(const struct freeze *freeze, struct error *error)
{
    if (!copy_guard_has_killed(&freeze->guard))
        return false;
    error_set(error, "memory became too tight for a copy, so we ended ours");
    suggest_pause(freeze, error);
    return true;
}

bool freeze_deinit(struct freeze *freeze, struct error *error)
{
    for (size_t i = 0; i < LENGTH(freeze->fds); i++)
        close_fd_at(&freeze->fds[i]);
    if (!freeze->has_tracer)
        return true;
    bool is_clean = tracer_run(&freeze->tracer, unfreeze, error);
    copy_guard_deinit(&freeze->guard);
    tracer_deinit(&freeze->tracer);
    modules_deinit(&freeze->modules);
    freeze->has_tracer = freeze->is_paused = false;
    signals_hold_job_control(false);
    return is_clean;
}
