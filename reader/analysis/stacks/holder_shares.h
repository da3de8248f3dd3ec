// Sums the links between holders and stacks in either direction: what holds a site's blocks, and where a
// holder's blocks were allocated. A base's blocks are left out.
#pragma once

#include "reader/analysis/stacks/holder_paths.h"

// The blocks that a subject, such as a site, has in common with one other thing, such as a path.
struct holder_share {
    uint32_t subject, other;
    struct held_sum sum;
};

struct holder_shares {
    VECTOR(struct holder_share) list; // by subject, and then the largest first
    struct id_map indexes;
};

// Subjects are the numbers that `subject_of_owner` gives, and the others are paths.
struct holder_shares holder_shares_by_owner(const struct holder_paths *paths,
                                            const uint32_t *subject_of_owner);

// Subjects are paths, and the others are the locations of sites, or ID_NONE for blocks that were not
// recorded. With `is_inclusive`, a path also has the blocks of the longer ones that start with it.
struct holder_shares holder_shares_by_path(const struct holder_paths *paths, const struct profile *profile,
                                           bool is_inclusive);

void holder_shares_deinit(struct holder_shares *shares);

struct share_run {
    const struct holder_share *items;
    size_t count;
    uint64_t bytes;
};

struct share_run holder_shares_of(const struct holder_shares *shares, uint32_t subject);
