#include "preload/events/thread.h"

#include "preload/events/pauses.h"
#include "preload/events/sampling.h"

struct thread_state *thread_self_slowly(void)
{
    if (recording_awaits_freeing())
        session_free_if_due();
    recording_notice_fork();
    return thread_self();
}

// The state's previous thread has ended, so its recorder is free. This needs no system call, which a sandbox
// might forbid.
static struct recorder *inherit_recorder(const struct thread_state *self, struct session *session,
                                         int32_t tid)
{
    struct recorder_slot *slot = &session->slots[self->kept.slot];
    int32_t owner = self->kept.slot_owner;
    return self->kept.slot_session_id == session->settings.id &&
                   atomic_compare_exchange_strong(&slot->owner, &owner, tid)
               ? slot->recorder
               : NULL;
}

// Threads allocate after their last destructor has run, so they can never hand a recorder back. Instead, each
// new thread asks the kernel whether a few of the owners are still alive.
static struct recorder *take_over_recorder(struct session *session, int32_t tid, uint32_t probes)
{
    uint32_t count = session_recorder_count(session);
    for (uint32_t i = 0; i < MINIMUM(probes, count); i++) {
        struct recorder_slot *slot = &session->slots[atomic_fetch_add(&session->next_to_probe, 1) % count];
        int32_t owner = atomic_load(&slot->owner);
        if (owner && SYSCALL(tgkill, session->pid, owner, 0) == -ESRCH &&
            atomic_compare_exchange_strong(&slot->owner, &owner, tid))
            return slot->recorder;
    }
    return NULL;
}

static struct recorder *new_recorder(struct session *session, int32_t tid)
{
    uint32_t index = atomic_load(&session->recorder_count);
    do {
        if (index == WIRE_MAX_STREAMS)
            return take_over_recorder(session, tid, WIRE_MAX_STREAMS);
    } while (!atomic_compare_exchange_weak(&session->recorder_count, &index, index + 1));

    struct wire_ring *ring = channel_ring(&session->channel, index);
    struct recorder *recorder = ring ? map_private(sizeof *recorder) : NULL;
    if (!recorder)
        return NULL;
    // Most of a recorder is used only by deep stacks, and should stay untouched.
    SYSCALL(madvise, recorder, sizeof *recorder, MADV_NOHUGEPAGE);
    recorder->session = session;
    recorder->session_id = session->settings.id;
    recorder->free_stacks = session->settings.free_stacks;
    stream_init(&recorder->stream, &session->channel, index, ring);
    session->slots[index].recorder = recorder;
    session->channel.header->recorders[index] = (uintptr_t)recorder;
    atomic_store(&session->slots[index].owner, tid);

    _Atomic uint32_t *streams = &session->channel.header->stream_count;
    for (uint32_t count = atomic_load(streams); count <= index;) {
        if (atomic_compare_exchange_weak(streams, &count, index + 1))
            break;
    }
    return recorder;
}

struct recorder *thread_claim_recorder(struct thread_state *self, struct session *session)
{
    enum { PROBES = 8 };
    int32_t tid = thread_kernel_id();
    struct recorder *recorder = inherit_recorder(self, session, tid);
    if (!recorder)
        recorder = take_over_recorder(session, tid, PROBES);
    if (!recorder)
        recorder = new_recorder(session, tid);
    if (!recorder)
        return NULL;
    unwinder_init(&recorder->unwinder, &session->code, tid == session->pid);
    shortcuts_forget(&recorder->shortcuts);
    stream_announce_thread(&recorder->stream, tid);
    recorder->ruby_storage.generation = 0;
    // A forked child's thread keeps its parent's arena.
    if (!session->settings.came_by_handshake && library_interface.plan.mallctl)
        self->arena = ARENA_UNKNOWN;
    recorder->watches_arena = self->arena != 0;
    recorder->arena = (struct told_arena){0};
    recorder->thread = self;
    self->kernel_id = tid;
    self->kept.slot = recorder->stream.index;
    self->kept.slot_owner = tid;
    self->kept.slot_session_id = session->settings.id;
    self->recorder = recorder;
    self->session_id = session->settings.id;
    pauses_count(self);
    if (session->settings.sample_interval)
        sampling_seed_thread(self,
                             session->settings.sample_seed + atomic_fetch_add(&session->seeded_threads, 1));
    return recorder;
}

// A signal handler that leaves malloc by longjmp leaves the thread marked busy. A hook that starts
// no deeper on the thread's own stack than the marked one cannot be inside it.
static bool was_left_by_longjmp(struct recorder *recorder, uintptr_t frame)
{
    uintptr_t marked = recorder->thread->busy & ~(uintptr_t)BUSY_RECORDING;
    return frame >= marked && frame <= recorder->unwinder.stack_high &&
           unwinder_reach(&recorder->unwinder, marked);
}

static struct recorder *enter_while_busy(struct thread_state *self, uintptr_t frame)
{
    if (atomic_load(&recording.session_id) != self->session_id)
        return NULL;
    struct recorder *recorder = self->recorder;
    bool abandoned = was_left_by_longjmp(recorder, frame);
    // Our own code calls no allocator, so with BUSY_RECORDING a signal handler has interrupted it.
    if (abandoned || self->busy & BUSY_RECORDING)
        channel_count_lost_event(recorder->stream.channel);
    if (!abandoned)
        return NULL;
    recorder->unwinder.generation = 0;
    thread_set_busy(self, frame);
    return recorder;
}

struct recorder *thread_enter_slowly(uintptr_t frame)
{
    struct thread_state *self = thread_self_slowly();
    if (!self)
        return NULL;
    if (self->busy)
        return enter_while_busy(self, frame);
    thread_set_busy(self, frame + BUSY_RECORDING);
    struct session *session = atomic_load(&recording.session_id) ? recording.session : NULL;
    struct recorder *recorder = NULL;
    if (session && session->settings.id == self->session_id) {
        // A child has just begun its session.
        recorder = self->recorder;
    } else if (session && system_is_in_vfork_child()) {
        // A vfork child gets no recorder, because its thread id will be gone while the parent's thread lives
        // on.
        channel_count_lost_event(&session->channel);
    } else if (session) {
        recorder = thread_claim_recorder(self, session);
        if (!recorder)
            channel_fail(&session->channel, pages_failure());
    }
    thread_set_busy(self, recorder ? frame : 0);
    return recorder;
}
