#include "preload/events/merged_stack.h"

#include "preload/events/modules.h"
#include "preload/events/notes.h"
#include "preload/events/runtime.h"
#include "share/util/hash.h"

// Without better knowledge, script frames go at the inner end of the longest run of interpreter frames.
static uintptr_t likely_native_address(enum runtime_kind kind, const struct unwinder *native)
{
    uintptr_t address = 1;
    size_t length = 0, longest = 0;
    for (const struct native_frame *caller = native->frames + 1; caller <= native->leaf; caller++) {
        length = code_range_has(runtime_slots[kind].folded, caller->ip) ? length + 1 : 0;
        if (length > longest) {
            longest = length;
            address = native_frame_sp(caller);
        }
    }
    return address;
}

static void place_frames(struct script_frame *frames, size_t count, const struct unwinder *native)
{
    const struct runtime *runtime = runtime_slots[frames->runtime].runtime;
    if (runtime->place)
        runtime->place(frames, count, native);
    uintptr_t address = frames[count - 1].native_address;
    address = address ? address : likely_native_address(frames->runtime, native);
    for (struct script_frame *frame = frames + count; frame-- != frames;) {
        address = frame->native_address ? MINIMUM(frame->native_address, address) : address;
        frame->native_address = address;
    }
}

// Sorts the frames of all runtimes, innermost first. Returns a bit for each runtime among them.
static uint32_t place_all(struct script_stack *stack, const struct unwinder *native)
{
    struct script_frame *frames = stack->frames;
    uint32_t present = 0;
    for (size_t first = 0, end = 0; first < stack->count; first = end) {
        while (end < stack->count && frames[end].runtime == frames[first].runtime)
            end++;
        place_frames(frames + first, end - first, native);
        present |= 1U << frames[first].runtime;
    }
    for (size_t next = 1; next < stack->count; next++) {
        struct script_frame moving = frames[next];
        size_t at = next;
        for (; at && frames[at - 1].native_address > moving.native_address; at--)
            frames[at] = frames[at - 1];
        frames[at] = moving;
    }
    return present;
}

static uint64_t name_frame(struct recorder *recorder, const struct script_frame *frame)
{
    uint64_t name = wire_frame_name(hash_pair(frame->key, frame->runtime + 1));
    if (!sent_stacks_contain(&recorder->session->sent, name)) {
        struct frame_text text = {"", ""};
        runtime_slots[frame->runtime].runtime->describe(frame, &text);
        recorder->scripts.is_dropped |= !record_named_frame(recorder, name, FRAME_SCRIPT, &text);
    }
    return name;
}

static void send_part(struct recorder *recorder, const struct wire_frame *last)
{
    struct script_stack *stack = &recorder->scripts;
    stack->is_dropped = stack->is_dropped || !sent_stacks_send_frames(&recorder->session->sent,
                                                                      &recorder->stream, stack->merged, last);
}

static struct wire_frame *append(struct recorder *recorder, struct wire_frame *last, uint64_t frame)
{
    struct wire_frame *first = recorder->scripts.merged;
    if (unlikely(last == first + MERGED_AT_ONCE)) {
        send_part(recorder, last);
        *first = *last;
        last = first;
    }
    last[1] = (struct wire_frame){hash_pair(last->stack ^ frame, 0x5c21), frame};
    return last + 1;
}

static uint64_t mark_if_folded(uintptr_t code, uint32_t runtimes)
{
    bool folded = false;
    for (; runtimes; runtimes &= runtimes - 1)
        folded |= code_range_has(runtime_slots[__builtin_ctz(runtimes)].folded, code);
    return code | (folded ? WIRE_INTERPRETER_FRAME : 0);
}

// Returns the last frame, which is in `merged` and not yet sent.
static struct wire_frame *merge(struct recorder *recorder, struct script_stack *stack)
{
    const struct unwinder *native = &recorder->unwinder;
    uint32_t present = place_all(stack, native);
    const struct script_frame *script = stack->frames + stack->count;
    struct wire_frame *last = stack->merged;
    last->stack = stack->is_cut ? WIRE_ROOT_CUT : native->frames[0].hash;
    for (const struct native_frame *caller = native->frames + 1; caller <= native->leaf; caller++) {
        last = append(recorder, last, mark_if_folded(caller->ip, present));
        while (script > stack->frames && script[-1].native_address > (uintptr_t)caller->slot)
            last = append(recorder, last, name_frame(recorder, --script));
    }
    while (script > stack->frames)
        last = append(recorder, last, name_frame(recorder, --script));
    for (size_t i = stack->bridged_count; i-- > 0;)
        last = append(recorder, last, mark_if_folded(stack->bridged[i], present));
    return last;
}

void merged_stack_bridge(struct recorder *recorder, const struct native_frame *generated, uintptr_t frame)
{
    struct script_stack *stack = &recorder->scripts;
    uint64_t hash = 0;
    for (const struct native_frame *caller = recorder->unwinder.leaf;
         caller > generated && stack->bridged_count < BRIDGED_MAX_DEPTH; caller--) {
        stack->bridged[stack->bridged_count++] = caller->ip;
        hash = hash_pair(hash ^ caller->ip, 0);
    }
    struct registers outer = platform_registers_above((const uintptr_t *)frame);
    stack->native = hash ^ unwinder_capture(&recorder->unwinder, outer.ip, outer.sp, outer.bp);
}

// Returns a hash of the script frames, or 0 if there are none.
ALWAYS_INLINE uint64_t walk_all(struct recorder *recorder, bool needs_frames)
{
    struct script_stack *stack = &recorder->scripts;
    uint64_t hash = 0;
    stack->needs_frames = needs_frames;
    stack->count = stack->summary = 0;
    stack->is_cut = false;
    for (uint32_t walking = runtimes_walking(); walking; walking &= walking - 1) {
        enum runtime_kind kind = __builtin_ctz(walking);
        size_t first = stack->count;
        runtime_slots[kind].runtime->walk(recorder, stack);
        for (struct script_frame *frame = stack->frames + first; frame < stack->frames + stack->count;
             frame++) {
            frame->runtime = kind;
            hash = hash_pair(hash ^ frame->key, kind + 1);
        }
    }
    return hash ^ stack->summary;
}

RARELY_CALLED static bool send_merged(struct recorder *recorder, uint64_t hash)
{
    // In a gap, the frames would be described in vain for every allocation.
    if (!stream_reserve_definition(&recorder->stream, 1) || !modules_send_missing(recorder))
        return false;
    recorder->scripts.is_dropped = false;
    if (recorder->scripts.summary)
        walk_all(recorder, true);
    struct wire_frame *last = merge(recorder, &recorder->scripts);
    // The stack goes by the hash that every allocation computes, which is cheaper than that of the merged
    // frames.
    last->stack = hash;
    send_part(recorder, last);
    return !recorder->scripts.is_dropped;
}

uint64_t merged_stack_capture(struct recorder *recorder, uint64_t native, bool is_free, uintptr_t old_block)
{
    struct script_stack *stack = &recorder->scripts;
    stack->is_free = is_free;
    stack->old_block = old_block;
    stack->native = native;
    stack->bridged_count = 0;
    uint64_t scripts = walk_all(recorder, false);
    if (!scripts && stack->native == native)
        return native;
    uint64_t hash = hash_pair(stack->native, scripts);
    if (unlikely(!sent_stacks_contain(&recorder->session->sent, hash)) && !send_merged(recorder, hash))
        return WIRE_STACK_DROPPED;
    return hash;
}
