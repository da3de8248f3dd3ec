#include "preload/hooks/mappings.h"

#include "preload/limits.h"
#include "preload/record.h"
#include "share/protocol/mapping_calls.h"

// Unlike thread_enter, this also lets in a call that an allocator makes. `outer` must be restored.
static struct recorder *enter(struct thread_state *self, uintptr_t frame, uintptr_t outer)
{
    struct recorder *recorder = NULL;
    if (!outer)
        recorder = thread_enter(frame);
    else if (atomic_load(&gate.session_id) == self->session_id)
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

// A thread that ends gives up its stack so. It may never have needed a recorder.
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

// How much more address space or data the call asks for.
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
    if (recorder && limits_leave_and_make_room(recorder, growth))
        call_original_again(call);
}

void hook_mapping(struct call *call)
{
    uintptr_t frame = THIS_FRAME();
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
        // Inside an allocator, it is for that one's hook to try again.
        if (!outer)
            retry_with_room(call, frame);
        return;
    }

    recorder = enter(self, frame, outer);
    if (!recorder)
        return;
    // Native frames only: a runtime that asks for memory may be in any state.
    bool needs_stack = call->datum != CALL_MUNMAP && call->datum != CALL_MADVISE;
    uint64_t stack = needs_stack ? stack_walk_native(recorder, frame) : WIRE_ROOT_WHOLE;
    struct wire_mapping *record =
        session_id == self->session_id ? stream_reserve(&recorder->stream, WIRE_WORDS(*record)) : NULL;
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
