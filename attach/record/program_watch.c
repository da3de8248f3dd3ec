#include "attach/record/program_watch.h"

#include "attach/base/console.h"
#include "attach/record/attaching.h"
#include "attach/record/handshake_queue.h"
#include "share/util/units.h"

#include <sys/wait.h>

enum {
    // After an exec that we agreed to follow, the loader may still ignore the library.
    HANDSHAKE_TIMEOUT_US = 10000000,
    LONGEST_EXIT_US = 1000000,
    LONGEST_REPORT_US = 100000,
    USUAL_EXEC_US = 100000,
};

// Returns true if the old image's last word was that the next would ask to be recorded.
static bool awaits_handshake(const struct recording *recording)
{
    const uint32_t *counts = recording->missed.image;
    return counts[COUNT_FOLLOWED_EXECS] && !counts[COUNT_UNFOLLOWED_EXECS];
}

// `why` is NULL if we have not tried to attach. A watch tries again, and says then what is in the way.
static void give_up_at_exec(struct recording *recording, const char *why)
{
    bool says_why = !recording->is_watched;
    if (says_why && why)
        console_say("cannot follow %d into %s: %s", recording->target.pid, recording->target.name, why);
    else if (says_why && recording->refused_exec && !awaits_handshake(recording))
        console_say("cannot follow %d into %s", recording->target.pid, recording->refused_exec);
    recording_finish_at_exec(recording);
}

// Another program may have come and gone since we last looked.
static bool finish_if_execed(struct recording *recording)
{
    missed_read(&recording->missed, recording->shared_memory);
    bool has_execed = recording->missed.image[COUNT_UNFOLLOWED_EXECS] ||
                      (recording->new_image_us && !awaits_handshake(recording));
    if (has_execed && recording->state == RECORDING_ACTIVE)
        give_up_at_exec(recording, NULL);
    return has_execed;
}

void program_watch_note_end(struct oom_watch *oom, struct recording *recording, int status)
{
    if (finish_if_execed(recording) || recording->state == RECORDING_FINISHING)
        return;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && oom_watch_saw_kill(oom))
        recording_finish(recording, END_OOM_KILLED, 0);
    else if (WIFSIGNALED(status))
        recording_finish(recording, END_SIGNALLED, (uint32_t)WTERMSIG(status));
    else
        recording_finish(recording, END_EXITED, (uint32_t)WEXITSTATUS(status) + 1);
}

// A process loses its address space some time before its status is known.
static void note_ending(struct oom_watch *oom, struct recording *recording)
{
    bool is_over = ending_is_over(&recording->ending);
    uint64_t report_us = recording->ending.awaits_report ? LONGEST_REPORT_US : 0;
    // A watch has time for the many gigabytes that a leaking service may have to give back.
    uint64_t longest_us = recording->is_watched ? 60 * LONGEST_EXIT_US : LONGEST_EXIT_US;
    int status;
    recording->ending_us = recording->ending_us ? recording->ending_us : monotonic_us();
    if (recording->early_end.has_status)
        program_watch_note_end(oom, recording, recording->early_end.status);
    else if (ending_status(&recording->ending, &status))
        program_watch_note_end(oom, recording, status);
    else if (monotonic_us() - recording->ending_us >= (is_over ? report_us : longest_us) &&
             !finish_if_execed(recording))
        recording_finish(recording, oom_watch_saw_kill(oom) ? END_OOM_KILLED : END_EXITED, 0);
}

static void watch_for_early_end(struct recording *recording)
{
    struct early_end *end = &recording->early_end;
    if (end->is_over || target_is_alive(&recording->target))
        return;
    end->seen_us = end->seen_us ? end->seen_us : monotonic_us();
    end->is_over = ending_is_over(&recording->ending);
    end->has_status = end->is_over && ending_status(&recording->ending, &end->status);
}

static void attach_again(struct recording_set *set, struct listener *listener, struct recording *recording)
{
    struct error error;
    uint64_t seen_us = recording->new_image_us;
    if (attach_after_exec(set, listener, recording, &error)) {
        recording->missed.own[MISSED_STARTS]++;
        if (recording->is_announced || !recording_set_is_watch(set))
            console_say("followed %d into %s by attaching again, so its start is not recorded",
                        recording->target.pid, recording->target.name);
        free(recording->refused_exec);
        recording->refused_exec = NULL;
    } else if (recording->new_image_us || target_is_alive(&recording->target)) {
        give_up_at_exec(recording, error.text);
    } else {
        // It has ended or called exec again, which the next look will tell.
        recording->new_image_us = seen_us;
        recording->missed.own[MISSED_STARTS] += proc_live_thread(recording->target.pid) != 0;
    }
}

static void note_new_image(struct recording_set *set, struct listener *listener, struct recording *recording)
{
    recording->new_image_us = recording->new_image_us ? recording->new_image_us : monotonic_us();
    missed_read(&recording->missed, recording->shared_memory);
    if (awaits_handshake(recording)) {
        if (monotonic_us() - recording->new_image_us > HANDSHAKE_TIMEOUT_US &&
            !handshake_queue_has(set, recording->target.pid))
            give_up_at_exec(recording, "the tracking library has not started in its next program");
    } else if (set->setup->options.command || recording->ends_at_exec) {
        give_up_at_exec(recording, NULL);
    } else {
        attach_again(set, listener, recording);
    }
}

void program_watch_children(const struct recording_set *set, struct recording *recording, bool is_last)
{
    enum { EVERY_US = 250000, REST_FACTOR = 500, LONGEST_REST_US = 10000000 };
    uint64_t start_us = monotonic_us();
    if (recording->state != RECORDING_ACTIVE || recording->shared_memory < 0 || recording->missed.is_final ||
        recording->was_scanned || (!is_last && start_us < recording->next_child_count_us) ||
        ending_was_reaped(&recording->ending))
        return;
    missed_count_children(
        &recording->missed, recording->target.pid, recording->shared_memory,
        (struct child_facts){&set->known_pids, set->child_requests, set->recordings.count - 1});
    // Each thread has its own list of children.
    uint64_t rest_us = (monotonic_us() - start_us) * REST_FACTOR * set->recordings.count;
    recording->next_child_count_us = start_us + MINIMUM(MAXIMUM(rest_us, EVERY_US), LONGEST_REST_US) *
                                                    recording_slowdown(&set->setup->options, 5);
}

void program_watch(struct recording_set *set, struct listener *listener, struct oom_watch *oom,
                   struct recording *recording)
{
    const struct target *target = &recording->target;
    if (recording_is_ahead_of_reader(recording))
        watch_for_early_end(recording);
    program_watch_children(set, recording, false);
    // Without its memory, a target is known only by its pid.
    if (recording->state != RECORDING_ACTIVE || recording->is_in_handshake ||
        (target_is_alive(target) && (target->memory >= 0 || !ending_was_reaped(&recording->ending))))
        return;
    program_watch_children(set, recording, true);
    if (proc_live_thread(target->pid) && !ending_was_reaped(&recording->ending))
        note_new_image(set, listener, recording);
    // For our own child, waitpid will report how it ended.
    else if (!recording->is_started_by_us)
        note_ending(oom, recording);
}

bool program_watch_is_urgent(const struct recording *recording)
{
    return recording->refused_exec && recording->must_unhook && recording->state == RECORDING_ACTIVE &&
           monotonic_us() - recording->refused_exec_us < USUAL_EXEC_US;
}

void program_watch_end(const struct recording_set *set, struct oom_watch *oom, struct recording *recording)
{
    program_watch_children(set, recording, true);
    // A service and its watch are often stopped together, and the service's end must not pass for a detach.
    if (recording->state == RECORDING_ACTIVE && !recording->is_in_handshake && !recording->is_started_by_us &&
        !proc_live_thread(recording->target.pid))
        note_ending(oom, recording);
    if (!target_is_alive(&recording->target))
        finish_if_execed(recording);
    missed_read(&recording->missed, recording->shared_memory);
    recording->missed.is_final = true;
}

static void keep_known(const struct recording_set *set, const thread_list *pids, struct id_map *kept)
{
    vector_for_each(pid, pids) {
        if (id_map_find(&set->known_pids, (uint64_t)*pid) != ID_NONE)
            id_map_add(kept, (uint64_t)*pid);
    }
}

void program_watch_forget_pids(struct recording_set *set)
{
    enum { SPARE = 1024 };
    AUTO_FREE thread_list children = {0};
    struct id_map kept = {0};
    if (set->known_pids.count < 2 * set->pids_kept + SPARE)
        return;
    vector_for_each(each, &set->recordings) {
        const struct recording *recording = *each;
        id_map_add(&kept, (uint64_t)recording->target.pid);
        proc_list_children(recording->target.pid, &children);
        keep_known(set, &children, &kept);
        keep_known(set, &recording->missed.child_count.unknown, &kept);
    }
    id_map_deinit(&set->known_pids);
    set->known_pids = kept;
    set->pids_kept = kept.count;
}
