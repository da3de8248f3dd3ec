// What the native stack that was just captured says about whether a runtime may be looked at.
#pragma once

#include "preload/loader.h"
#include "preload/thread.h"

struct code_range {
    uintptr_t start, size;
};

static inline struct code_range code_range_of(const struct exports *module)
{
    return (struct code_range){module->image.code_start, module->image.code_end - module->image.code_start};
}

static inline bool code_range_has(struct code_range range, uintptr_t address)
{
    return address - range.start < range.size;
}

// The innermost frame in this code, or NULL.
static inline const struct native_frame *callers_find(const struct unwinder *native, struct code_range range)
{
    for (const struct native_frame *caller = native->leaf; caller > native->frames; caller--) {
        if (code_range_has(range, caller->ip))
            return caller;
    }
    return NULL;
}

// False where the walk ended early, as it does in generated code.
static inline bool callers_are_all_known(const struct unwinder *native)
{
    return native->frames[0].hash == WIRE_ROOT_WHOLE;
}

// The loader allocates while it rearranges a thread's thread-local storage, and must not be reentered
// then. So its calls may not use a runtime's thread-local variables.
static inline bool caller_is(const struct unwinder *native, struct code_range loader)
{
    return code_range_has(loader, native->leaf->ip);
}

// For a function that may make the loader allocate the thread's storage, which goes unrecorded. Gives 0 if
// a hook inside it has captured another stack.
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
