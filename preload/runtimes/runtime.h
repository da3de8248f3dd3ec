// What a runtime's module gives the library, and what it may ask of it. It records with record.h.
#pragma once

#include "preload/call.h"
#include "preload/exports.h"
#include "preload/record.h"
#include "preload/runtimes/script_stack.h"

enum runtime_moment {
    FOUND_RUNNING, // at a point that is safe for malloc, while other threads may be anywhere
    FOUND_FORKED, // in a new child, inside fork
    FOUND_BEFORE_START, // relocated, but no constructor has run, not even libc's
    FOUND_UNRELOCATED, // inside dlopen: none of its code may be called yet
};

// Any of these may be NULL.
struct runtime {
    // Once in each recording for the first module that has the marker, with the gate open and the
    // patches in place. The thread is busy, so what this allocates goes unrecorded.
    void (*start)(struct recorder *recorder, const struct exports *module, enum runtime_moment moment);
    // The gate is shut, or the module is gone and must not be touched. The caller may have been stopped
    // anywhere, so only stores and system calls are safe. Under run it may never come: whatever
    // `start` leaves in the program must be harmless with the gate shut.
    void (*stop)(bool module_is_gone);

    // On the functions that share/protocol/runtimes/ lists. Also called while the gate is shut.
    void (*hook)(struct call *call, unsigned function);

    // The rest only after runtime_start_walking, and inside allocators.
    // Pushes the calling thread's script frames, innermost first.
    void (*walk)(struct recorder *recorder, struct script_stack *stack);
    // These two run only for a stack that the reader lacks, right after the walk. `place` may set
    // the frames' `native_address` from the native stack.
    void (*place)(struct script_frame *frames, size_t count, const struct unwinder *native);
    void (*describe)(const struct script_frame *frame, struct frame_text *text);
    // Before each free of the heap is recorded.
    void (*before_free)(struct recorder *recorder);
};

extern const struct runtime lua_runtime, ruby_runtime, python_runtime, postgres_runtime;

// From now on stacks get this runtime's frames. Beside them, reports fold away the native frames in
// this range of code, which may be empty. Safe from any thread that has entered a hook.
void runtime_start_walking(enum runtime_kind kind, uintptr_t code_start, uintptr_t code_end);
void runtime_stop_walking(enum runtime_kind kind);

// Whether this recording's jump is on the function.
bool runtime_function_is_hooked(uintptr_t function);
