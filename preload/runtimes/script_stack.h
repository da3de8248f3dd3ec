// A thread's script frames, and how they become one stack with its native ones.
#pragma once

#include "preload/unwind/unwinder.h"
#include "share/protocol/wire.h"

enum { SCRIPT_MAX_DEPTH = 1024, BRIDGED_MAX_DEPTH = 128, MERGED_AT_ONCE = 128, FRAME_KEYS = 512 };

struct script_frame {
    // Must differ between frames that would be described differently, also once the runtime has reused
    // an address for other code. It need not be random.
    uint64_t key;
    // Any address on the native stack inside the frame that runs this one; 0 for the same as its caller.
    uintptr_t native_address;
    uintptr_t subject, detail; // the runtime's own, for `describe`
    enum runtime_kind runtime; // filled in by the library
};

// The texts need no NUL, and may be cut.
struct frame_text {
    const char *function, *file;
    size_t function_size, file_size;
    uint32_t line;
    char space[256]; // for texts that must be put together
};

// A cache of frames' keys by the address of their code, for a runtime that takes long to work them out.
struct frame_keys {
    uint64_t generation; // the runtime's own; it empties the cache when that differs
    struct frame_key {
        uintptr_t code;
        uint64_t key;
    } entries[FRAME_KEYS];
};

struct script_stack {
    // Why it is being walked. `old_block` is the one about to be freed or resized, or 0.
    bool is_free;
    uintptr_t old_block;
    bool needs_frames; // a summary will not do

    size_t count;
    bool is_cut;
    uint64_t summary;
    uint64_t native; // the hash of the native frames
    size_t bridged_count;
    struct frame_keys keys;
    uintptr_t bridged[BRIDGED_MAX_DEPTH]; // the native frames inside generated code, innermost first
    struct wire_frame merged[1 + MERGED_AT_ONCE]; // a stack that the reader knows, and frames that follow it
    struct script_frame frames[SCRIPT_MAX_DEPTH];
};

// False once it is full.
static inline bool script_stack_push(struct script_stack *stack, struct script_frame frame)
{
    stack->is_cut |= stack->count == SCRIPT_MAX_DEPTH;
    if (likely(!stack->is_cut))
        stack->frames[stack->count++] = frame;
    return !stack->is_cut;
}

// Unless `needs_frames`, a walk may give a hash of its frames' keys, other than 0, and push nothing.
// If the reader lacks that stack, it is asked to walk again.
static inline void script_stack_summarise(struct script_stack *stack, uint64_t hash)
{
    stack->summary ^= hash;
}

struct recorder;

// For a walk that finds generated code, which cannot be unwound, at the native frame `generated`:
// unwinds anew from `frame`, a saved bp and a return address further out.
void script_stack_bridge(struct recorder *recorder, const struct native_frame *generated, uintptr_t frame);

// Adds the script frames to the native stack that was just captured. Where there are any, the reader
// is sent the result; else `native` comes back.
uint64_t script_stack_capture(struct recorder *recorder, uint64_t native, bool is_free, uintptr_t old_block);
