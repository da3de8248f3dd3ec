#include "preload/events/stacks.h"

#include "preload/events/merged_stack.h"
#include "preload/events/modules.h"

ALWAYS_INLINE uint64_t unwind(struct recorder *recorder, uintptr_t frame)
{
    struct registers caller = platform_registers_above((const uintptr_t *)frame);
    return unwinder_capture(&recorder->unwinder, caller.ip, caller.sp, caller.bp);
}

ALWAYS_INLINE bool make_known(struct recorder *recorder, uint64_t stack)
{
    struct sent_stacks *sent = &recorder->session->sent;
    return likely(sent_stacks_contain(sent, stack)) ||
           (modules_send_missing(recorder) && sent_stacks_send(sent, &recorder->stream, &recorder->unwinder));
}

uint64_t stack_walk_native(struct recorder *recorder, uintptr_t frame)
{
    uint64_t stack = unwind(recorder, frame);
    return make_known(recorder, stack) ? stack : WIRE_ROOT_UNFINISHED;
}

uint64_t stack_walk_and_learn(struct recorder *recorder, uintptr_t frame)
{
    struct session *session = recorder->session;
    uint64_t stack = unwind(recorder, frame);
    machine_prefetch(sent_stacks_set(&session->sent, stack));
    uint64_t fingerprint = shortcuts_learn(&recorder->shortcuts, &session->fingerprints, &recorder->unwinder,
                                           (const uintptr_t *)frame);
    if (!make_known(recorder, stack))
        return WIRE_STACK_DROPPED;
    // The fingerprint is entered last, because a thread that finds it assumes that the reader knows the
    // stack.
    if (fingerprint)
        fingerprints_enter(&session->fingerprints, fingerprint, stack);
    return stack;
}

// A runtime needs the native frames themselves, so this takes no shortcut.
uint64_t stack_walk_with_scripts(struct recorder *recorder, uintptr_t frame, bool is_free,
                                 uintptr_t old_block)
{
    uint64_t native = unwind(recorder, frame);
    uint64_t stack = merged_stack_capture(recorder, native, is_free, old_block);
    return stack != native || make_known(recorder, stack) ? stack : WIRE_STACK_DROPPED;
}
