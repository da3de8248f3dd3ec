// Inspects the native stack that was just captured, to decide whether a runtime's data may be read.
#pragma once

#include "preload/events/session.h"

// Returns the innermost frame in this range of code, or NULL.
static inline const struct native_frame *callers_find(const struct unwinder *native, struct code_range range)
{
    for (const struct native_frame *caller = native->leaf; caller > native->frames; caller--) {
        if (code_range_has(range, caller->ip))
            return caller;
    }
    return NULL;
}

// Returns false if the walk ended early, as it does in generated code.
static inline bool callers_are_all_known(const struct unwinder *native)
{
    return native->frames[0].hash == WIRE_ROOT_WHOLE;
}

// Whether the allocator was called from the loader. The loader allocates while it rearranges thread-local
// storage, and must not be reentered then, so a runtime's thread-local variables may not be used.
static inline bool caller_is(const struct unwinder *native, struct code_range loader)
{
    return code_range_has(loader, native->leaf->ip);
}

// Calls a function that may make the loader allocate thread-local storage, which is not recorded. Returns 0
// if a nested hook has captured another stack meanwhile.
static inline uintptr_t call_using_thread_storage(uintptr_t (*function)(void), const struct unwinder *native)
{
    uint64_t stack = native->leaf->hash;
    struct thread_state *self = recorder_of(native)->thread;
    uintptr_t busy = self->busy;
    thread_set_busy(self, busy & ~(uintptr_t)BUSY_RECORDING);
    uintptr_t result = function();
    thread_set_busy(self, busy);
    return native->leaf->hash == stack ? result : 0;
}
