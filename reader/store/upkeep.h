// Keeps a watch's folder within its bound, one step at a time.
#pragma once

#include "reader/store/inventory.h"

// Set the first four members, and zero the rest.
struct upkeep {
    struct inventory inventory;
    uint64_t keep_bytes;
    // Has a trace that is being written coarsened, as live_trace_coarsen() does. Returns 0 or an errno.
    int (*ask_writer)(void *context, int directory, const struct folder_entry *entry, unsigned request);
    void *context;

    bool has_waited; // for one more listing
    int told_failure;
    bool told_of_bound;
};

void upkeep_deinit(struct upkeep *upkeep);

// Does one step of what is due at this time on the wall clock. Returns false if there was none. With
// `is_last`, it does only what the bound demands.
bool upkeep_step(struct upkeep *upkeep, uint64_t now_us, bool is_last);

// Returns how much the folder may still grow.
uint64_t upkeep_headroom(const struct upkeep *upkeep);
