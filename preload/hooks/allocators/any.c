#include "preload/hooks/allocators/any.h"

#include "preload/hooks/allocators/arenas.h"
#include "preload/hooks/allocators/blocks.h"
#include "preload/hooks/allocators/mimalloc.h"
#include "share/protocol/allocators.h"

#include <string.h>

static uintptr_t argument(const struct call *call, unsigned position)
{
    return position ? call->arguments[position - 1] : 0;
}

static uintptr_t old_block(const struct call *call, union allocator_hook hook)
{
    uintptr_t value = argument(call, hook.block_at);
    return value && hook.traits & THROUGH_FIRST ? word_at(value) : value;
}

static uintptr_t new_block(const struct call *call, union allocator_hook hook)
{
    if (hook.traits & THROUGH_FIRST)
        return (int)call->result == 0 ? word_at(call->arguments[0]) : 0;
    return argument(call, hook.buffer_at) ? 0 : call->result;
}

static uint64_t requested_size(const struct call *call, union allocator_hook hook)
{
    uint64_t size = argument(call, hook.size_at), count = hook.count_at ? argument(call, hook.count_at) : 1;
    return __builtin_mul_overflow(size, count, &size) ? UINT64_MAX : size;
}

static uint64_t size_of(uintptr_t block, const struct call *call, union allocator_hook hook)
{
    if (hook.traits & MAKES_STRING)
        return strlen((const char *)block) + 1;
    if (!(hook.traits & MAKES_16_BIT_STRING))
        return requested_size(call, hook);
    const uint16_t *end = (const uint16_t *)block;
    while (*end++) {
    }
    return (uintptr_t)end - block;
}

static void record_outcome(struct recorder *recorder, uintptr_t frame, const struct call *call,
                           union allocator_hook hook, enum wire_kind kind, uintptr_t block)
{
    uint64_t size = size_of(block, call, hook);
    arenas_before_block(recorder, frame, (uintptr_t)call->original);
    record_with_stack(recorder->thread, recorder, frame, kind, block, size,
                      stack_if_wanted(recorder->thread, recorder, frame, size, 0));
}

// As in hook_new, the thread is not marked busy across the call. The old block stays live until the call has
// returned, since no record would follow an exception.
static void call_outside_hook(struct recorder *recorder, uintptr_t frame, struct call *call,
                              union allocator_hook hook)
{
    struct thread_state *self = recorder->thread;
    uint64_t session_id = recorder->session_id, blocks_seen = self->blocks_seen;
    uintptr_t old = old_block(call, hook);
    bool is_announced = old && may_be_recorded(old);
    if (is_announced)
        record_release(self, recorder, frame, WIRE_HEAP_MOVING, old);
    thread_leave(recorder);
    call_original(call);
    uintptr_t block = new_block(call, hook);
    if (!block || !(recorder = thread_reenter(frame, session_id)))
        return;
    if (self->blocks_seen == blocks_seen || self->last_block_inverted != ~block) {
        if (is_announced)
            record_release(self, recorder, frame, WIRE_HEAP_MOVED, old);
        record_outcome(recorder, frame, call, hook, old ? WIRE_RESIZE_DONE : WIRE_ALLOCATE, block);
    }
    thread_leave(recorder);
}

static void resize(struct recorder *recorder, uintptr_t frame, struct call *call, union allocator_hook hook,
                   uintptr_t old)
{
    struct thread_state *self = recorder->thread;
    uint64_t size = requested_size(call, hook);
    struct pending_stack stack = stack_if_wanted(self, recorder, frame, size, old);
    bool is_announced = begin_resize(self, recorder, frame, old);
    call_original(call);
    uintptr_t block = new_block(call, hook);
    bool is_freed = hook.traits & FREES_ON_FAILURE || (hook.traits & THROUGH_FIRST && (int)call->result == 0);
    if (block && session_is_ours())
        arenas_before_block(recorder, frame, (uintptr_t)call->original);
    if (session_is_ours())
        end_resize(self, recorder, frame, old, is_announced, block, block ? size : !is_freed, stack);
}

void hook_allocator(struct call *call)
{
    union allocator_hook hook = {.datum = call->datum};
    uintptr_t frame = THIS_FRAME();
    struct recorder *recorder = thread_enter(frame);
    if (!recorder)
        return;
    if (hook.traits & MAY_THROW) {
        call_outside_hook(recorder, frame, call, hook);
        return;
    }
    struct thread_state *self = recorder->thread;
    uintptr_t old = old_block(call, hook);
    if (old)
        resize(recorder, frame, call, hook, old);
    else
        call_original(call);
    uintptr_t block = hook.traits & INTERNAL ? 0 : new_block(call, hook);
    if (block && !old && session_is_ours())
        record_outcome(recorder, frame, call, hook, WIRE_ALLOCATE, block);
    if (block && argument(call, hook.offset_at) && session_is_ours())
        mimalloc_record_offset_block(recorder, frame, block);
    if (block || hook.traits & (IN_PLACE | FREES_ON_FAILURE | INTERNAL))
        thread_set_busy(self, 0);
    else if (leave_after_failure(recorder, requested_size(call, hook)))
        call_original_again(call);
}
