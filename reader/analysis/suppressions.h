// Known leaks, which are taken out of the leaked and unreachable costs. The others keep them.
#pragma once

#include "reader/analysis/profile.h"

struct suppression {
    char *pattern;
    bool is_default;
    uint64_t bytes, blocks; // what it took out
};

// Starts zeroed.
struct suppressions {
    VECTOR(struct suppression) list;
    uint64_t bytes, blocks;
};

void suppressions_deinit(struct suppressions *suppressions);

// A file of "leak:PATTERN" lines.
bool suppressions_read(struct suppressions *suppressions, const char *path, struct error *error);

// For the blocks that libc and libstdc++ take once and keep.
void suppressions_add_defaults(struct suppressions *suppressions);

// For each of the profile's allocating stacks, the rule that matches it or NULL. The caller frees the array.
struct suppression **suppressions_match(const struct suppressions *suppressions,
                                        const struct profile *profile);

// A default must not hide a leak of many, such as files that are never closed.
enum { MOST_ONE_TIME_BLOCKS = 32 };

static inline bool suppression_takes(const struct suppression *rule, uint64_t leaked_blocks)
{
    return rule && (!rule->is_default || (leaked_blocks && leaked_blocks <= MOST_ONE_TIME_BLOCKS));
}

void suppressions_apply(struct suppressions *suppressions, struct profile *profile);
