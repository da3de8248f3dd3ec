// A recording set holds all the recordings of one memattach.
#pragma once

#include "attach/record/handshake/listener.h"
#include "attach/record/recording.h"

enum admission { ADMITTED, POSTPONED, NOT_WANTED };

// Through these, a watch decides which requests are served, and does the logging. It attaches later to a
// process whose handshake is postponed or fails. All are NULL for the other commands.
struct watcher {
    void *context;
    enum admission (*admit)(void *context, const struct peer *peer, const struct recording *origin);
    void (*note_start)(void *context, struct recording *recording);
    void (*note_end)(void *context, struct recording *recording);
};

struct recording_set {
    const struct setup *setup;
    struct watcher watcher;
    VECTOR(struct recording *) recordings;
    VECTOR(struct handshake *) handshakes; // the requests that are being served, oldest first
    struct id_map known_pids; // those that have been recorded, or have made a request
    size_t pids_kept; // how many were left when some were last forgotten
    uint64_t child_requests;
    uint64_t next_reminder_us; // when those who wait are next told that their turn will come
    bool has_work; // a handshake can go on without any descriptor becoming readable
    pid_t program; // the program started by run, until it has ended
    bool is_refused; // that program could not be recorded, and was killed before it started
    bool failed; // memattach is to exit with EXIT_OWN_FAILURE
};

static inline bool recording_set_is_watch(const struct recording_set *set)
{
    return set->setup->options.is_watch;
}

// Returns the recording of the process that has this pid now, or NULL.
static inline struct recording *recording_set_find(const struct recording_set *set, pid_t pid)
{
    vector_for_each(recording, &set->recordings) {
        if ((*recording)->target.pid == pid && !ending_was_reaped(&(*recording)->ending))
            return *recording;
    }
    return NULL;
}

static inline struct recording *recording_set_numbered(const struct recording_set *set, uint32_t number)
{
    vector_for_each(recording, &set->recordings) {
        if ((*recording)->number == number)
            return *recording;
    }
    return NULL;
}

// Counts a child that goes unrecorded in its parent's trace. If that is finished or `parent` is NULL, the
// oldest open trace serves.
static inline void recording_set_miss_child(const struct recording_set *set, struct recording *parent)
{
    for (size_t i = 0; !(parent && (parent->state == RECORDING_ACTIVE || parent->owes_finish ||
                                    recording_is_ahead_of_reader(parent)));
         i++) {
        if (i == set->recordings.count)
            return;
        parent = set->recordings.items[i];
    }
    missed_add_child(&parent->missed);
}
