#include "preload/hooks/mappings.h"

#include "preload/events/record.h"
#include "preload/hooks/low_memory.h"
#include "share/protocol/mapping_calls.h"

// Unlike thread_enter, this also accepts a call that an allocator makes. The caller must restore `outer`.
static struct recorder *enter(struct thread_state *self, uintptr_t frame, uintptr_t outer)
{
    struct recorder *recorder = NULL;
    if (!outer)
        recorder = thread_enter(frame);
    else if (atomic_load(&recording.session_id) == self->session_id)
        recorder = self->recorder;
    if (recorder && outer & BUSY_RECORDING) {
        // A signal handler has interrupted our own code.
        channel_count_lost_event(recorder->stream.channel);
        return NULL;
    }
    if (recorder)
        thread_set_busy(self, (outer ? outer : frame) | BUSY_RECORDING);
    return recorder;
}

// An exiting thread releases its own stack with madvise. That is ignored, since the thread may never have
// needed a recorder.
static bool is_own_stack(uintptr_t frame, uintptr_t end)
{
    enum { KEPT_BELOW_FRAME = 64 << 10 };
    return frame - end < KEPT_BELOW_FRAME;
}

static bool is_of_interest(const struct call *call, uintptr_t frame)
{
    const uintptr_t *arguments = call->arguments;
    if (call->datum == CALL_MADVISE)
        return (int)arguments[2] == MADV_DONTNEED && !is_own_stack(frame, arguments[0] + arguments[1]);
    return call->datum != CALL_BRK || arguments[0];
}

// Returns how much more address space or data the call asks for.
static uint64_t growth_of(const struct call *call)
{
    const uintptr_t *arguments = call->arguments;
    switch (call->datum) {
    case CALL_MMAP:
        return arguments[1];
    case CALL_MREMAP:
        return arguments[2] - MINIMUM(arguments[1], arguments[2]);
    case CALL_MPROTECT:
        return arguments[2] & PROT_WRITE ? arguments[1] : 0;
    case CALL_BRK:
        return arguments[0] - MINIMUM(arguments[0], (uintptr_t)SYSCALL(brk, 0));
    default:
        return 0;
    }
}

RARELY_CALLED static void retry_with_room(struct call *call, uintptr_t frame)
{
    uint64_t growth = growth_of(call);
    struct recorder *recorder = growth ? thread_enter(frame) : NULL;
    if (recorder && low_memory_leave_and_free(recorder, growth))
        call_original_again(call);
}

// Another library's patch may call the jump of ours that it has overwritten, whose hook then records the
// call.
static bool was_recorded_inside(const struct stream *stream, const struct call *call, uint64_t began)
{
    uint32_t used = wire_words_used(stream->state);
    if (used < WIRE_WORDS(struct wire_mapping))
        return false;
    const struct wire_mapping *last = (const struct wire_mapping *)(stream->packet->words + used) - 1;
    return (last->stamp & WIRE_KIND_MASK) == WIRE_MAPPING && last->call == call->datum &&
           !wire_before(last->began, began) && last->arguments[0] == call->arguments[0] &&
           (call->datum == CALL_BRK || last->arguments[1] == call->arguments[1]) &&
           (call->datum != CALL_MMAP || last->result == call->result);
}

void hook_mapping(struct call *call)
{
    uintptr_t frame = THIS_FRAME();
    recording_notice_fork();
    struct thread_state *self = is_of_interest(call, frame) ? thread_self() : NULL;
    uintptr_t outer = self ? self->busy : 0;
    struct recorder *recorder = self ? enter(self, frame, outer) : NULL;
    if (!recorder)
        return;
    uint64_t session_id = self->session_id, began = stream_stamp(&recorder->stream, WIRE_MAPPING);
    uint64_t old_break = call->datum == CALL_BRK ? (uint64_t)SYSCALL(brk, 0) : 0;
    // The call may take long, and a signal handler that runs as it returns must be recorded.
    thread_set_busy(self, outer);
    uintptr_t result = call_original(call);
    bool returns_address = call->datum == CALL_MMAP || call->datum == CALL_MREMAP;
    if (returns_address ? result == (uintptr_t)MAP_FAILED : (int)result != 0) {
        // Inside an allocator, the allocator's own hook repeats the call.
        if (!outer)
            retry_with_room(call, frame);
        return;
    }

    recorder = enter(self, frame, outer);
    if (!recorder)
        return;
    if (was_recorded_inside(&recorder->stream, call, began)) {
        thread_set_busy(self, outer);
        return;
    }
    // Only native frames are taken, because a runtime that asks for memory may be in any state.
    bool needs_stack = call->datum != CALL_MUNMAP && call->datum != CALL_MADVISE;
    uint64_t stack = needs_stack ? stack_walk_native(recorder, frame) : WIRE_ROOT_WHOLE;
    struct wire_mapping *record =
        session_id == self->session_id
            ? stream_reserve_release(&recorder->stream, WIRE_WORDS(*record), WIRE_RELEASES_MAPPINGS)
            : NULL;
    if (record) {
        const uintptr_t *arguments = call->arguments;
        *record = (struct wire_mapping){stream_stamp(&recorder->stream, WIRE_MAPPING),
                                        call->datum,
                                        {arguments[0], arguments[1], arguments[2], arguments[3]},
                                        returns_address ? result : old_break,
                                        began,
                                        stack,
                                        call_return_address(call),
                                        outer != 0};
        stream_commit(&recorder->stream, WIRE_WORDS(*record));
    }
    thread_set_busy(self, outer);
}
