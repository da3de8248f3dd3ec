#include "attach/record/attaching.h"

#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "attach/record/handshake_queue.h"
#include "attach/record/headroom.h"
#include "attach/record/hooking.h"
#include "attach/record/summary.h"
#include "share/util/id_map.h"
#include "share/util/units.h"

struct attaching {
    struct recording_set *set;
    struct listener *listener;
    uint64_t timeout_us; // 0 unless a watch attaches
    struct id_map tried; // pids
    VECTOR(uint32_t) unannounced; // the numbers of recordings
    thread_list refused_parents; // the parent of each descendant that was refused
    thread_list young; // children that may be about to ask to be followed, or to call exec
};

static bool is_named(const struct attaching *attaching, pid_t pid)
{
    vector_for_each(named, &attaching->set->setup->options.pids) {
        if (*named == pid)
            return true;
    }
    return false;
}

static bool hook_image(const struct recording_set *set, struct listener *listener,
                       struct recording *recording, struct error *error)
{
    const struct setup *setup = set->setup;
    struct error warning = {""};
    AUTO_FREE poll_list others = {0};
    char address[HANDSHAKE_ADDRESS_SIZE] = "";
    bool needs_library = options_need_library(&setup->options);
    bool listens = needs_library && listener_open_for(listener, target_view(&recording->target),
                                                      recording->number, address, error);
    if (recording_set_is_watch(set)) {
        if (process_is_memattach(target_view(&recording->target)))
            return fail(error, "it has become a memattach");
        handshake_queue_watch(set, listener, &others);
    }
    if ((!listens && options_must_follow_forks(&setup->options)) ||
        (needs_library && !hooking_attach(recording, setup, address, &others, &warning, error)) ||
        !recording_begin(recording, &setup->options, error))
        return false;
    if (warning.text[0])
        console_say("in %d, %s", recording->target.pid, warning.text);
    return true;
}

bool attach_after_exec(const struct recording_set *set, struct listener *listener,
                       struct recording *recording, struct error *error)
{
    struct target target;
    if (!target_init(&target, recording->target.pid, options_need_library(&set->setup->options), error))
        return false;
    recording_replace_target(recording, &target);
    close_fd_at(&recording->lock);
    if (ending_was_reaped(&recording->ending))
        return fail(error, TARGET_ENDED);
    return hook_image(set, listener, recording, error);
}

// `has_new_image` is set if an exec caused the failure.
static bool attach_once(struct attaching *attaching, pid_t pid, bool *has_new_image, struct error *error)
{
    const struct setup *setup = attaching->set->setup;
    struct target target;
    struct error ignored;
    bool needs_library = options_need_library(&setup->options);
    if (!is_named(attaching, pid) && !headroom_check(attaching->set->recordings.count, error))
        return fail(error, "cannot attach to %d: %s", pid, error->text);
    if (!target_init(&target, pid, needs_library, error))
        return fail(error, "cannot attach to %d%s%s%s: %s", pid, *target.name ? " (" : "", target.name,
                    *target.name ? ")" : "", error->text);
    struct recording *recording = recording_new(setup, &target, error);
    if (!recording)
        return false;
    recording->is_descendant = !is_named(attaching, pid) && !attaching->timeout_us;
    if (recording->is_descendant || attaching->timeout_us)
        recording->timeout_us = attaching->timeout_us ? attaching->timeout_us : DESCENDANT_TIMEOUT_US;
    if (!recording_start_reader(recording, setup, error)) {
        recording_free(recording);
        return false;
    }
    bool attached = hook_image(attaching->set, attaching->listener, recording, error);
    if (!attached)
        error_set(error, "cannot attach to %d (%s): %s", pid, target.name, error->text);
    if (!attached || !output_publish(&recording->output, error)) {
        *has_new_image = !target_is_alive(&target) && proc_live_thread(pid);
        hooking_detach(recording, &ignored);
        recording_free(recording);
        return false;
    }
    recording->state = RECORDING_ACTIVE;
    id_map_add(&attaching->set->known_pids, (uint64_t)pid);
    vector_push(&attaching->set->recordings, recording);
    child_count_begin(&recording->missed.child_count, pid);
    return true;
}

// `./server & memattach -p $!` may find the shell, or a wrapper, that is about to become the server.
static bool attach_to(struct attaching *attaching, pid_t pid, struct error *error)
{
    enum { MOST_EXECS = 4 };
    bool has_new_image = true;
    for (int execs = 0; execs <= MOST_EXECS && has_new_image; execs++) {
        has_new_image = false;
        if (attach_once(attaching, pid, &has_new_image, error))
            return true;
    }
    return false;
}

bool attach_for_watch(struct recording_set *set, struct listener *listener, pid_t pid, uint64_t timeout_us,
                      struct error *error)
{
    if (!attach_to(&(struct attaching){set, listener, timeout_us}, pid, error))
        return false;
    set->watcher.note_start(set->watcher.context, *vector_last(&set->recordings));
    return true;
}

static void attach_process(struct attaching *attaching, pid_t pid)
{
    struct error error = {.code = API_FAILED};
    if (attach_to(attaching, pid, &error)) {
        vector_push(&attaching->unannounced, (*vector_last(&attaching->set->recordings))->number);
    } else if (is_named(attaching, pid)) {
        say("%s", error.text);
        console_send_status(error.code);
        attaching->set->failed = true;
    } else if (proc_live_thread(pid)) {
        AUTO_FREE char *status = proc_read(pid, "status", NULL);
        say("%s", error.text);
        vector_push(&attaching->refused_parents, (pid_t)proc_status_number(status, "PPid"));
    }
    // Those that are hooked already may be forking.
    handshake_queue_serve(attaching->set, attaching->listener);
}

// The library counts the children that come later.
static void count_left_out(const struct attaching *attaching, pid_t pid, const thread_list *children)
{
    struct recording *recording = recording_set_find(attaching->set, pid);
    vector_for_each(child, children) {
        if (recording && *child != getpid() && !is_named(attaching, *child) && proc_live_thread(*child))
            missed_add_child(&recording->missed);
    }
}

// A process is hooked after its children, because each of its forks waits for us from then on.
static void attach_tree(struct attaching *attaching, pid_t pid)
{
    bool follows = attaching->set->setup->options.follow_forks;
    AUTO_FREE thread_list children = {0};
    if (!is_named(attaching, pid) && (pid == getpid() || !proc_live_thread(pid) || signals_cancel_pending()))
        return;
    if (recording_set_find(attaching->set, pid) ||
        (!is_named(attaching, pid) && handshake_queue_has(attaching->set, pid)) ||
        !id_map_add(&attaching->tried, (uint64_t)pid))
        return;
    proc_list_children(pid, &children);
    if (!follows) {
        attach_process(attaching, pid);
        count_left_out(attaching, pid, &children);
        return;
    }
    // A parent's memory must not be patched through its child.
    vector_for_each(child, &children) {
        if (!child_has_parents_memory(*child))
            attach_tree(attaching, *child);
    }
    attach_process(attaching, pid);
    proc_list_children(pid, &children);
    vector_for_each(child, &children) {
        if (id_map_find(&attaching->tried, (uint64_t)*child) == ID_NONE && *child != getpid())
            vector_push(&attaching->young, *child);
    }
}

// The named processes come first.
static void announce(struct attaching *attaching)
{
    for (int named = 1; named >= 0; named--) {
        vector_for_each(number, &attaching->unannounced) {
            const struct recording *recording = recording_set_numbered(attaching->set, *number);
            if (recording->is_descendant != named)
                summary_announce(recording, &attaching->set->setup->options);
        }
    }
    attaching->unannounced.count = 0;
}

// A child that was forked during its parent's attach asks to be followed only if the hooks were in by then.
static void attach_young(struct attaching *attaching)
{
    enum { HANDSHAKE_US = 1000000, RETRY_US = 1000 };
    uint64_t deadline_us = monotonic_us() + HANDSHAKE_US;
    AUTO_FREE thread_list young = attaching->young;
    attaching->young = (thread_list){0};
    vector_for_each(pid, &young) {
        for (; proc_live_thread(*pid) && !recording_set_find(attaching->set, *pid) &&
               monotonic_us() < deadline_us;
             sleep_us(RETRY_US))
            handshake_queue_serve(attaching->set, attaching->listener);
        if (!child_has_parents_memory(*pid))
            attach_tree(attaching, *pid);
    }
}

void attach_all(struct recording_set *set, struct listener *listener)
{
    struct attaching attaching = {set, listener};
    vector_for_each(pid, &set->setup->options.pids)
        attach_tree(&attaching, *pid);
    announce(&attaching);
    attach_young(&attaching);
    announce(&attaching);
    vector_for_each(parent, &attaching.refused_parents)
        recording_set_miss_child(set, recording_set_find(set, *parent));
    vector_deinit(&attaching.refused_parents);
    id_map_deinit(&attaching.tried);
    vector_deinit(&attaching.unannounced);
    vector_deinit(&attaching.young);
}
