#include "preload/stacks.h"

ALWAYS_INLINE uint64_t unwind(struct recorder *recorder, uintptr_t frame)
{
    struct registers caller = guest_registers_above((const uintptr_t *)frame);
    return unwinder_capture(&recorder->unwinder, caller.ip, caller.sp, caller.bp);
}

// False if recording is over.
ALWAYS_INLINE bool make_known(struct recorder *recorder, uint64_t stack)
{
    struct sent_stacks *sent = &recorder->session->sent;
    return likely(sent_stacks_contain(sent, stack)) ||
           sent_stacks_send(sent, &recorder->stream, &recorder->unwinder);
}

uint64_t stack_walk_native(struct recorder *recorder, uintptr_t frame)
{
    uint64_t stack = unwind(recorder, frame);
    make_known(recorder, stack);
    return stack;
}

uint64_t stack_walk_and_learn(struct recorder *recorder, uintptr_t frame)
{
    struct session *session = recorder->session;
    uint64_t stack = unwind(recorder, frame);
    machine_prefetch(sent_stacks_set(&session->sent, stack));
    uint64_t fingerprint = shortcuts_learn(&recorder->shortcuts, &session->fingerprints, &recorder->unwinder,
                                           (const uintptr_t *)frame);
    // Only now, since whoever finds it there takes it for known.
    if (make_known(recorder, stack) && fingerprint)
        fingerprints_enter(&session->fingerprints, fingerprint, stack);
    return stack;
}

// A runtime needs the native frames themselves, so there is no shortcut.
uint64_t stack_walk_with_scripts(struct recorder *recorder, uintptr_t frame, bool is_free,
                                 uintptr_t old_block)
{
    uint64_t native = unwind(recorder, frame);
    uint64_t stack = script_stack_capture(recorder, native, is_free, old_block);
    if (stack == native)
        make_known(recorder, stack);
    return stack;
}
