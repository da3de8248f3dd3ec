// The library's side of the runtimes: finds, starts and stops them, and passes their hooks on.
#pragma once

#include "preload/runtimes/runtime.h"

struct runtime_slot {
    const struct runtime *runtime;
    enum { RUNTIME_ABSENT, RUNTIME_FOUND, RUNTIME_STARTED } state;
    struct exports module;
    uintptr_t folded_start, folded_end;
};

extern struct runtime_slot runtime_slots[RUNTIME_KINDS];

// These four run on one thread at a time.

// True if it holds a runtime that is wanted, and has not been found elsewhere.
bool runtimes_look_in(const struct session *session, const struct exports *module);
// Starts those that were found since the last call.
void runtimes_start(struct recorder *recorder, enum runtime_moment moment);
// `code` is an address in a module that has been unloaded.
void runtimes_forget_module(uintptr_t code);
void runtimes_stop(void);

void runtimes_before_free(struct recorder *recorder);

call_hook hook_runtime;
