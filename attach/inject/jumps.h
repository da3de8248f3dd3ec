// Plans jumps, writes them into a running program, and removes them again.
#pragma once

#include "attach/ptrace/all_stop.h"
#include "attach/ptrace/remote.h"
#include "share/elf/patch_plan.h"

// Adds a jump from the function to the hook to the plan. The code is read through the modules' page cache.
bool jumps_plan(struct patch_plan *plan, struct modules *modules, struct symbol function,
                struct hook_call hook, struct error *error);

// Tells whether the function only passes its call on to an exported one, through the PLT or the GOT.
bool jumps_only_forwards(struct modules *modules, struct symbol function);

// Does the part that needs no stopped threads: it writes the thunks, and makes private copies of the
// functions' pages. Where that needs poking, it may be left to jumps_write.
bool jumps_prepare(const struct tracing *tracing, const struct patch_plan *plan, struct error *error);

// Stops the threads that must not run while code changes. Call all_stop_deinit even after a failure.
bool jumps_stop_threads(struct all_stop *all, struct tracing *tracing, struct error *error);

bool jumps_write(struct all_stop *all, struct remote *borrowed, const struct patch_plan *plan,
                 struct error *error);

bool jumps_present(const struct target *target, const struct patch_plan *plan);

// Writes data into a page of thunks. If that needs poking and no thread is stopped, it stops them meanwhile.
void jumps_write_data(struct tracing *tracing, uint64_t address, const void *bytes, size_t size);

// Stops the threads, and restores every function that still has our jump.
bool jumps_remove(struct tracing *tracing, const struct patch_plan *plan, struct error *error);
