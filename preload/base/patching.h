// Applies memattach's patch plan from inside the program. Functions that return an int give 0 or a negative
// errno.
#pragma once

#include "share/protocol/library.h"

// Maps the plan's thunk pages that are not mapped yet. Returns -EEXIST if an address has been taken since.
int patching_map_pages(struct library_interface *interface);

// Writes the thunks and the jumps. No thread may be running the patched functions.
int patching_apply(const struct patch_plan *plan);

// Does so for the functions that had one of the first `known` patches, while threads may run them. It leaves
// out those for which that is not safe.
int patching_apply_again(struct patch_plan *plan, uint32_t known);

// Under -p, forgets which jumps earlier sessions used.
void patching_start_session(void);
void patching_forget_module(uintptr_t start, uintptr_t end);

bool patching_has_jumps_in(uintptr_t start, uintptr_t end);
// Returns a site in these readable pages whose jump has been overwritten, or 0.
uintptr_t patching_find_lost(uintptr_t start, uintptr_t end);

// Keep other threads from changing the plan. The first returns false after a timeout.
bool patching_lock(void);
void patching_unlock(void);

// Returns the thunk to which the function currently jumps, or 0 if it is not hooked.
uintptr_t patching_thunk_of(uintptr_t function);
