#include "attach/freeze.h"

#include "attach/freeze_copy.h"
#include "attach/freeze_description.h"
#include "attach/signals.h"
#include "share/library.h"
#include "share/util/text.h"
#include "share/util/units.h"
#include "share/wire.h"

#include <fcntl.h>

// Shared memory cannot be frozen, so this much of it is saved during the pause.
enum { MOST_SHARED_BYTES = 16 << 20 };

struct freezing {
    struct freeze *freeze;
    const struct freeze_request *request;
    struct description description;
    struct modules modules;
    struct freeze_map before, frozen;
    struct remote remote, copy;
};

// The tracking library's buffers are full of the addresses of blocks.
static void read_map(struct freeze_map *map, pid_t id)
{
    freeze_map_init(map, id);
    vector_for_each(mapping, &map->mappings) {
        if (mapping->region.flags & REGION_SHARED && text_starts_with(mapping->path, "/memfd:memattach "))
            mapping->region.flags |= REGION_NO_POINTERS;
    }
}

static void find_own_memory(struct freezing *freezing)
{
    const struct target *target = freezing->freeze->target;
    struct description *description = &freezing->description;
    uint64_t interface = modules_symbol(&freezing->modules, ROLE_OURS, LIBRARY_SYMBOL_NAME).address,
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
                (struct span){header->session_start, header->session_start + header->session_size});
    if (!target_read(target, address + first, header->recorders, count * sizeof *header->recorders))
        return;
    for (size_t i = 0; i < count; i++) {
        if (header->recorders[i])
            vector_push(&description->own,
                        (struct span){header->recorders[i], header->recorders[i] + header->recorder_size});
    }
}

static bool save_what_is_not_frozen(struct freezing *freezing, const struct freeze_map *map,
                                    struct error *error)
{
    uint64_t room = MOST_SHARED_BYTES;
    vector_for_each(mapping, &map->mappings) {
        uint64_t size = mapping->region.end - mapping->region.start;
        bool is_shared = (mapping->region.flags & (REGION_SHARED | REGION_NO_POINTERS)) == REGION_SHARED;
        bool is_left_out = mapping->trait == FORK_LEAVES_OUT && !freezing->request->stays_paused;
        if (!is_left_out && (!is_shared || size > room))
            continue;
        room -= is_left_out ? 0 : size;
        if (!description_save(&freezing->description, freezing->freeze->target, mapping))
            return fail(error, "we have no memory left to save its shared mappings in");
    }
    return true;
}

static bool stop_threads(struct freezing *freezing, pid_t borrowed, struct error *error)
{
    struct freeze *freeze = freezing->freeze;
    freeze->is_paused = true;
    if (!world_stop(&freeze->world, freeze->target->pid, borrowed, error))
        return false;
    world_catch_sleepers(&freeze->world);
    if (borrowed)
        description_add_thread(&freezing->description, borrowed, &freezing->remote.saved_registers);
    vector_for_each(thread, &freeze->world.threads) {
        if (thread->stop != STOP_GONE)
            description_add_thread(&freezing->description, thread->tid,
                                   tracee_is_stopped(thread) ? &thread->registers : NULL);
    }
    vector_for_each(sleeper, &freeze->world.sleepers) {
        bool was_caught = false;
        vector_for_each(thread, &freeze->world.threads)
            was_caught |= thread->tid == *sleeper;
        if (!was_caught)
            description_add_thread(&freezing->description, *sleeper, NULL);
    }
    find_own_memory(freezing);
    return target_is_alive(freeze->target) || fail(error, "it ended, or called exec, meanwhile");
}

static bool tell_caller(const struct freezing *freezing, struct error *error)
{
    const struct freeze_request *request = freezing->request;
    return !request->while_stopped || request->while_stopped(request->context, error);
}

static void resume(struct freeze *freeze)
{
    if (!freeze->is_paused)
        return;
    world_resume(&freeze->world);
    freeze->is_paused = false;
    freeze->pause_us = monotonic_us() - freeze->stopped_us;
}

static bool pause_program(struct freezing *freezing, struct error *error)
{
    struct freeze *freeze = freezing->freeze;
    freeze->stopped_us = monotonic_us();
    if (!stop_threads(freezing, 0, error))
        return false;
    read_map(&freezing->frozen, target_view(freeze->target));
    return save_what_is_not_frozen(freezing, &freezing->frozen, error) && tell_caller(freezing, error);
}

// What it has told the kernel to keep from a child, after we looked, is neither copied nor saved.
static bool nothing_was_left_out(const struct freezing *freezing, struct error *error)
{
    struct freeze_map after;
    bool is_whole = true;
    read_map(&after, target_view(freezing->freeze->target));
    vector_for_each(mapping, &after.mappings) {
        bool was_saved = mapping->trait != FORK_LEAVES_OUT;
        for (size_t i = 0; i < freezing->description.saved.count && !was_saved; i++) {
            const struct frozen_region *saved = &freezing->description.saved.items[i].region;
            was_saved = saved->start <= mapping->region.start && saved->end >= mapping->region.end;
        }
        is_whole &= was_saved;
    }
    freeze_map_deinit(&after);
    return is_whole || fail(error, "it keeps marking memory as not to be copied");
}

static bool copy_program(struct freezing *freezing, struct error *error)
{
    struct freeze *freeze = freezing->freeze;
    struct remote *remote = &freezing->remote;
    read_map(&freezing->before, target_view(freeze->target));
    if (!copy_is_possible(freeze->target, &freezing->before, freezing->request->force, error) ||
        !copy_borrow_thread(remote, &freezing->modules, error))
        return false;
    freeze->stopped_us = monotonic_us();
    bool copied = stop_threads(freezing, remote->tracee.tid, error) &&
                  save_what_is_not_frozen(freezing, &freezing->before, error) &&
                  copy_make(freeze, remote, &freezing->copy, error) && tell_caller(freezing, error);
    remote_deinit(remote);
    resume(freeze);
    if (!copied)
        return false;
    copy_settle(&freezing->copy);
    read_map(&freezing->frozen, freeze->copy);
    return nothing_was_left_out(freezing, error);
}

static bool open_descriptors(struct freezing *freezing, struct error *error)
{
    struct freeze *freeze = freezing->freeze;
    pid_t view = target_view(freeze->target), frozen = freeze->copy ? freeze->copy : view;
    if (!description_finish(&freezing->description, &freezing->frozen, error))
        return false;
    freeze->fds[FROZEN_DESCRIPTION] = take_fd(&freezing->description.fd);
    freeze->fds[FROZEN_MEMORY] = proc_open(frozen, "mem", O_RDONLY);
    if (freeze->fds[FROZEN_MEMORY] < 0 || !freezing->frozen.mappings.count)
        return fail(error, "it, or our copy of it, was killed meanwhile");
    // A kernel may have no pagemap; all pages are then read.
    const pid_t owners[] = {[FROZEN_PAGEMAP] = frozen, [FROZEN_LIVE_PAGEMAP] = view};
    for (size_t i = FROZEN_PAGEMAP; i <= FROZEN_LIVE_PAGEMAP; i++) {
        freeze->fds[i] = proc_open(owners[i], "pagemap", O_RDONLY);
        freeze->fds[i] = freeze->fds[i] < 0 ? open("/dev/null", O_RDONLY | O_CLOEXEC) : freeze->fds[i];
    }
    return true;
}

// Where ptrace is refused, that is the reason to give, and a pause would not help either.
static bool may_trace(const struct target *target, struct error *error)
{
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    if (target->memory >= 0 && proc_status_number(status, "TracerPid") <= 0)
        return true;
    target_explain_refusal(target_view(target), error);
    return false;
}

bool freeze_init(struct freeze *freeze, const struct target *target, const struct freeze_request *request,
                 struct error *error)
{
    *freeze = (struct freeze){target};
    memset(freeze->fds, -1, sizeof freeze->fds);
    AUTO_FREE struct freezing *freezing = must_calloc(1, sizeof *freezing);
    freezing->freeze = freeze;
    freezing->request = request;
    if (!may_trace(target, error) || !description_init(&freezing->description, error))
        return false;
    modules_init(&freezing->modules, target);
    // Before and after the pause, which a program with many descriptors would make long.
    description_add_epoll_data(&freezing->description, target_view(target));
    world_await_quiet(target->pid);
    signals_hold_job_control(true);
    bool frozen = (request->stays_paused ? pause_program : copy_program)(freezing, error);
    signals_hold_job_control(freeze->is_paused);
    if (!frozen && !request->stays_paused && target_is_alive(target))
        error_set(error, "%s. With %s it is examined without a copy, and stands still meanwhile", error->text,
                  request->pause_option);
    if (frozen)
        description_add_epoll_data(&freezing->description, target_view(target));
    frozen = frozen && open_descriptors(freezing, error);
    description_deinit(&freezing->description);
    freeze_map_deinit(&freezing->before);
    freeze_map_deinit(&freezing->frozen);
    modules_deinit(&freezing->modules);
    return frozen;
}

void freeze_keep_watch(struct freeze *freeze)
{
    if (freeze->is_paused)
        world_catch_sleepers(&freeze->world);
}

bool freeze_deinit(struct freeze *freeze, struct error *error)
{
    for (size_t i = 0; i < LENGTH(freeze->fds); i++)
        close_fd_at(&freeze->fds[i]);
    signals_hold_job_control(true);
    resume(freeze);
    bool is_clean = !freeze->copy || copy_remove(freeze, error);
    signals_hold_job_control(false);
    return is_clean;
}
