// A site is the line that a stack's blocks are charged to: its innermost that is not merely a way
// to the allocator, such as operator new, strdup, xmalloc or a standard container. A script's line comes
// first.
#pragma once

#include "reader/analysis/profile.h"

struct sites {
    const struct profile *profile;
    uint32_t *site_of_frame; // a location, or ID_NONE where all of the frame's are wrappers
};

void sites_init(struct sites *sites, const struct profile *profile);
void sites_deinit(struct sites *sites);

// A location id.
uint32_t sites_of_stack(const struct sites *sites, uint32_t stack);
