// Writes a plan's jumps into a running program, and takes them out again.
#pragma once

#include "attach/target.h"
#include "share/library.h"

// `borrowed` is a thread that is stopped already. `signal_return` is libc's signal trampoline.
// `stack_pointers` is the address of those of the attach_request, which it fills in.
bool jumps_write(const struct target *target, const struct patch_plan *plan, pid_t borrowed,
                 uint64_t signal_return, uint64_t stack_pointers, struct error *error);

bool jumps_present(const struct target *target, const struct patch_plan *plan);

// Shuts the gate and restores every function that still has our jump. Then waits a bounded time for
// all threads to leave the hooks: `idle` says whether they did, so that the session may be freed.
bool jumps_remove(const struct target *target, const struct library_interface *library, bool *idle,
                  struct error *error);
