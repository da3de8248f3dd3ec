// The interface between the library and its support for one runtime, such as an interpreter. A runtime
// records its events with record.h.
#pragma once

#include "preload/base/call.h"
#include "preload/base/module.h"
#include "preload/events/session.h"

enum runtime_phase {
    FOUND_RUNNING, // at a point that is safe for malloc; other threads may be anywhere
    FOUND_FORKED, // in a new child, inside fork
    FOUND_BEFORE_START, // relocated, but no constructor has run, not even libc's
    FOUND_UNRELOCATED, // inside dlopen: none of its code may be called yet
};

// Every runtime has `start` and `hook`. One that starts walking also has `walk` and `describe`. The other
// operations may be NULL.
struct runtime {
    // Called once in each recording, for the first module that exports the runtime's marker symbol. Recording
    // is on and the patches are in place. The thread is busy, so what this allocates is not recorded.
    void (*start)(struct recorder *recorder, const struct loaded_module *module, enum runtime_phase phase);
    // Called when recording is off, or when the module is gone and must not be touched. The thread may have
    // been stopped anywhere, so only stores and system calls are safe. Under `run` it may never be called, so
    // whatever `start` leaves in the program must be harmless while recording is off.
    void (*stop)(bool module_is_gone);

    // Called for the functions that share/protocol/runtimes/ lists, even while recording is off.
    void (*hook)(struct call *call, unsigned function);

    // The remaining operations are called inside allocators, and only after runtime_start_walking. `walk`
    // pushes the calling thread's script frames, innermost first.
    void (*walk)(struct recorder *recorder, struct script_stack *stack);
    // These two run only for a stack that the reader lacks, right after the walk. `place` may set
    // the frames' `native_address` from the native stack.
    void (*place)(struct script_frame *frames, size_t count, const struct unwinder *native);
    void (*describe)(const struct script_frame *frame, struct frame_text *text);
    // Called before each free of a heap block is recorded.
    void (*before_free)(struct recorder *recorder);
};

struct runtime_slot {
    const struct runtime *runtime; // set before its `start` is called
    struct code_range folded;
};

extern struct runtime_slot runtime_slots[RUNTIME_KINDS];

// The result of comparing an interpreter's frames with the layout that we expect.
enum layout_check { LAYOUT_NO_FRAMES, LAYOUT_FITS, LAYOUT_DIFFERS };

// Adds this runtime's frames to stacks from now on. In those stacks, reports hide the native frames in the
// range `folded`, which may be empty. Safe from any thread that has entered a hook.
void runtime_start_walking(enum runtime_kind kind, struct code_range folded);
void runtime_stop_walking(enum runtime_kind kind);

// Calls `before_free` of each runtime that adds frames to stacks.
void runtimes_before_free(struct recorder *recorder);

// Returns a bit for each runtime that adds frames to stacks.
static inline uint32_t runtimes_walking(void)
{
    return atomic_load_explicit(&recording.walking_runtimes, memory_order_acquire);
}
