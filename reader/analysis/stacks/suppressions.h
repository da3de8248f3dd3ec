// Suppressions are known leaks. They are taken out of the leaked and unreachable costs, but stay in the other
// costs. The user's rules also cover each lost block that a suppressed lost block leads to.
#pragma once

#include "reader/analysis/load/accumulator.h"

struct suppression {
    char *pattern;
    bool is_default; // one such rule, with an empty pattern, stands for all of the defaults
    uint64_t bytes, blocks; // what it took out
};

// Starts zeroed. The profile's query must have had the user's patterns, in the same order.
struct suppressions {
    VECTOR(struct suppression) list;
    uint64_t bytes, blocks;
};

void suppressions_deinit(struct suppressions *suppressions);

// Reads a file of "leak:PATTERN" lines.
bool suppressions_read(struct suppressions *suppressions, const char *path, struct error *error);

// Adds the rule for the blocks that libc and libstdc++ allocate once and keep. It must be the last rule.
void suppressions_add_defaults(struct suppressions *suppressions);

// Returns an array with the matching rule, or NULL, for each allocating stack. The caller frees the array.
struct suppression **suppressions_match(const struct suppressions *suppressions,
                                        const struct profile *profile);

struct block_counts {
    uint64_t fewest, most;
};

// Returns how many leaked blocks a stack may have for the rule to suppress it. A NULL rule suppresses
// nothing.
struct block_counts suppression_bounds(const struct suppression *rule);

void suppressions_apply(struct suppressions *suppressions, struct profile *profile);

// Is profile_replay(), but adds rows for the blocks that are suppressed only because of what leads to them.
// These take the blocks out at the time of the scan.
void suppressions_replay(const struct suppressions *suppressions, const struct profile *profile,
                         const struct query *query, struct observer observer);
