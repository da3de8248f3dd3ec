// Finds each stack's site, which is the line that its blocks are charged to. That is the user's innermost
// line: one of script if there is any, and never one in an allocator wrapper such as operator new, strdup,
// xmalloc and the standard containers. A stack without a line of the user's is charged to a library's.
#pragma once

#include "reader/analysis/profile.h"

struct sites {
    const struct profile *profile;
    uint32_t *site_of_frame; // a location, or ID_NONE where all of the frame's are wrappers
    uint8_t *origin_of_frame; // an enum origin
    // The best origin among a stack's native sites, which spares most walks. A live view gets more stacks
    // later.
    uint8_t *best_origin_of_stack;
    size_t stack_count;
};

struct sites sites_find(const struct profile *profile);
void sites_deinit(struct sites *sites);

// Returns a location id.
uint32_t sites_of_stack(const struct sites *sites, uint32_t stack);

// Returns the line that would be the site if libraries counted as the user's code.
uint32_t sites_innermost_line(const struct sites *sites, uint32_t stack);
