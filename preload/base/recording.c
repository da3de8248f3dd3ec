#include "preload/base/recording.h"

struct library_interface library_interface;
struct recording recording;
void (*_Atomic after_unseen_fork)(void);

void recording_stop(struct wire_header *header)
{
    if (recording.header != header)
        return;
    atomic_store(&recording.session_id, 0);
    if (recording.frees_itself || atomic_load(&header->wants_memory))
        atomic_compare_exchange_strong(&recording.freeing, &(enum freeing){FREEING_NOT_DUE}, FREEING_DUE);
}

void recording_fail_at(struct wire_header *header, enum wire_failure failure, uint64_t stamp)
{
    uint64_t never = 0;
    atomic_fetch_add_explicit(&header->lost_events, 1, memory_order_relaxed);
    if (atomic_compare_exchange_strong(&header->failed_at, &never, stamp | 1))
        atomic_store_explicit(&header->failure, failure, memory_order_release);
    recording_stop(header);
}

void recording_fail_from_outside_at(enum wire_failure failure, uint64_t stamp)
{
    // This is sequentially consistent, because whoever frees the session stops the recording and then reads
    // this count.
    atomic_fetch_add(&recording.users_outside_hooks, 1);
    if (atomic_load(&recording.session_id))
        recording_fail_at(recording.header, failure, stamp);
    atomic_fetch_sub(&recording.users_outside_hooks, 1);
}

void recording_fail_from_outside(enum wire_failure failure)
{
    if (recording_is_on())
        recording_fail_from_outside_at(failure, wire_now(recording.clock));
}

void recording_note_failed_probe(void)
{
    atomic_fetch_add(&recording.users_outside_hooks, 1);
    if (atomic_load(&recording.session_id))
        atomic_store(&recording.header->cannot_probe, true);
    atomic_fetch_sub(&recording.users_outside_hooks, 1);
}
