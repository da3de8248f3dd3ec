// Sums a profile's holdings into a tree of paths, and links each path with the stacks that allocated its
// blocks.
#pragma once

#include "reader/analysis/load/input.h"

struct holder_path {
    uint32_t parent, step; // an index, and a string id; path 0 is empty
    struct held_sum own, base; // the blocks at this very step
    struct held_sum held, base_held; // with those of all longer paths
    uint32_t type; // a string id, if all of its own blocks have one type
    bool has_mixed_types;
};

// The blocks at one path that one stack allocated in one chunk.
struct holder_link {
    uint32_t path;
    uint32_t stack, owner; // ID_NONE for blocks that were not recorded; `owner` also if a filter left it out
    bool is_base, is_lost;
    uint64_t allocated_us; // on the clock of --from
    struct held_sum sum;
};

struct holder_paths {
    VECTOR(struct holder_path) list; // a parent comes before its children
    VECTOR(struct holder_link) links;
};

// Returns true if all of the profile's traces say what holds the blocks of the counted source, or if
// its folder has a snapshot.
bool holder_paths_are_known(const struct profile *profile);

// Counts the blocks that are in use, or with COST_UNREACHABLE the lost ones. Suppressions must have been
// applied.
struct holder_paths holder_paths_of(const struct profile *profile, enum cost_kind kind);
void holder_paths_deinit(struct holder_paths *paths);
