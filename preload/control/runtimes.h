// Lists the supported runtimes. It finds, starts and stops them, and dispatches their hooks.
#pragma once

#include "preload/events/runtime.h"

// The next four functions run on one thread at a time.

// Returns true if the module holds a runtime that is wanted and has not been found elsewhere.
bool runtimes_look_in(const struct session *session, const struct loaded_module *module);
// Starts the runtimes that were found since the last call.
void runtimes_start(struct recorder *recorder, enum runtime_phase phase);
// Stops any runtime in the unloaded module that held the address `code`.
void runtimes_forget_module(uintptr_t code);
void runtimes_stop(void);

call_hook hook_runtime;
