// Known leaks, which are taken out of the leaked cost. The other costs keep them.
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

void suppressions_apply(struct suppressions *suppressions, struct profile *profile);
