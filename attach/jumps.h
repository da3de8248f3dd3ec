// Writes a plan's jumps into a running program, and takes them out again.
#pragma once

#include "attach/remote.h"
#include "share/library.h"

// `stack_pointers` is the address of those of the attach_request, which it fills in.
bool jumps_write(struct remote *borrowed, const struct patch_plan *plan, uint64_t stack_pointers,
                 struct error *error);

bool jumps_present(const struct target *target, const struct patch_plan *plan);

// Shuts the gate and restores every function that still has our jump. Then waits a bounded time for
// all threads to leave the hooks: `idle` says whether they did, so that the session may be freed.
bool jumps_remove(const struct target *target, const struct library_interface *library, bool *idle,
                  struct error *error);
