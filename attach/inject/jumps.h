// Writes a plan's jumps into a running program, and takes them out again.
#pragma once

#include "attach/ptrace/all_stop.h"
#include "attach/ptrace/remote.h"
#include "share/protocol/library.h"

// Does what needs no thread stopped: writes the thunks, and makes private copies of the functions' pages.
bool jumps_prepare(const struct target *target, const struct patch_plan *plan, struct error *error);

// As many as must be stopped while code changes. all_stop_deinit must follow, also on failure.
bool jumps_stop_threads(struct all_stop *all, struct tracing *tracing, struct error *error);

bool jumps_write(struct all_stop *all, struct remote *borrowed, const struct patch_plan *plan,
                 struct error *error);

bool jumps_present(const struct target *target, const struct patch_plan *plan);

// Stops the threads, and restores every function that still has our jump.
bool jumps_remove(struct tracing *tracing, const struct patch_plan *plan, struct error *error);
