// Builds a patch plan: finds room for thunks near each function, and reuses those of earlier attaches.
#pragma once

#include "share/elf/thunk.h"
#include "share/linux/proc.h"

// Prepares a plan that was read from the program for reuse: clamps its counts, and marks no patch as wanted.
void plan_reset(struct patch_plan *plan, uint32_t mapped_page_count);

bool plan_add(struct patch_plan *plan, const struct memory_map *map, const struct function_code *function,
              struct hook_call hook, struct error *error);

// Returns where a thread that is about to run the instruction at `pc` must continue once the jumps are
// written.
uint64_t plan_moved_pc(const struct patch_plan *plan, uint64_t pc);
