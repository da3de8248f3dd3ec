// The script frames that runtimes push while a stack is taken. merged_stack.h joins them with the native
// frames.
#pragma once

#include "preload/unwind/unwinder.h"
#include "share/protocol/wire.h"

enum { SCRIPT_MAX_DEPTH = 1024, BRIDGED_MAX_DEPTH = 128, MERGED_AT_ONCE = 128, FRAME_KEYS = 512 };

struct script_frame {
    // The key must differ between frames that would be described differently, even after the runtime has
    // reused an address for other code. It need not be random.
    uint64_t key;
    // This is any stack address inside the native frame that runs this one. 0 means the same as the caller's.
    uintptr_t native_address;
    uintptr_t subject, detail; // for the runtime's own use in `describe`
    enum runtime_kind runtime; // filled in by the library
};

// The texts need no NUL, and may be truncated when they are sent.
struct frame_text {
    const char *function, *file;
    size_t function_size, file_size;
    uint32_t line;
    char space[256]; // for texts that must be put together
};

// Caches frame keys by the address of their code, for a runtime whose keys are slow to compute.
struct frame_keys {
    uint64_t generation; // the runtime empties the cache when this differs from its own
    struct frame_key {
        uintptr_t code;
        uint64_t key;
    } entries[FRAME_KEYS];
};

struct script_stack {
    // These say why the stack is being walked. `old_block` is the block about to be freed or resized, or 0.
    bool is_free;
    uintptr_t old_block;
    bool needs_frames; // true if a summary is not enough

    size_t count;
    bool is_cut;
    bool is_dropped; // a part of its definition did not reach the reader
    uint64_t summary;
    uint64_t native; // the hash of the native frames
    size_t bridged_count;
    struct frame_keys keys;
    uintptr_t bridged[BRIDGED_MAX_DEPTH]; // native frames below generated code, innermost first
    struct wire_frame merged[1 + MERGED_AT_ONCE]; // a stack that the reader knows, then further frames
    struct script_frame frames[SCRIPT_MAX_DEPTH];
};

// Returns false once the stack is full.
static inline bool script_stack_push(struct script_stack *stack, struct script_frame frame)
{
    stack->is_cut |= stack->count == SCRIPT_MAX_DEPTH;
    if (likely(!stack->is_cut))
        stack->frames[stack->count++] = frame;
    return !stack->is_cut;
}

// Unless `needs_frames` is set, a walk may give a non-zero hash of its frames' keys and push nothing. If the
// reader lacks that stack, the runtime is asked to walk again.
static inline void script_stack_summarise(struct script_stack *stack, uint64_t hash)
{
    stack->summary ^= hash;
}
