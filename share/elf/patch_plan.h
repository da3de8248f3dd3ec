// Builds a patch plan: finds room for thunks near each function, and reuses those of earlier attaches.
#pragma once

#include "share/elf/thunk.h"
#include "share/util/proc.h"

// Makes a plan that was read from the program fit for use: within bounds, and nothing wanted.
void plan_reset(struct patch_plan *plan, uint32_t mapped_page_count);

bool plan_add(struct patch_plan *plan, const struct memory_map *map, const struct function_code *function,
              struct hook_call hook, struct error *error);

// Where a thread that is about to run the instruction at `pc` must go once the jumps are written.
uint64_t plan_moved_pc(const struct patch_plan *plan, uint64_t pc);
