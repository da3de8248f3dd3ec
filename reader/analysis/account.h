// What the resident memory consisted of over time, in bounded memory however long the trace is.
#pragma once

#include "reader/trace/format.h"
#include "share/util/memory.h"

// These add up to the RSS.
enum rss_holder {
    HOLDER_BLOCKS,
    HOLDER_ALLOCATOR,
    HOLDER_ANONYMOUS,
    HOLDER_FILES,
    HOLDER_SHARED,
    HOLDER_STACKS,
    HOLDER_PROFILER,
    HOLDER_UNEXPLAINED, // the only one that can be negative
    HOLDERS,
};

extern const char *const holder_keys[HOLDERS], *const holder_titles[HOLDERS];

struct statement {
    uint64_t time_us; // as --from counts
    int64_t rss, held[HOLDERS];
    bool has_absent_blocks; // the live blocks exceed what is resident of the allocator's memory
};

// Starts zeroed.
struct rss_account {
    VECTOR(struct statement) statements; // the first and the last are never thinned out
    bool is_estimated;
    uint64_t parts[ACCOUNT_PARTS]; // the present readings, summed over the traces
};

// States the present readings. One from before the window replaces all earlier ones.
void account_add_statement(struct rss_account *account, uint64_t time_us, bool is_in_window);

static inline int64_t account_growth(const struct rss_account *account, enum rss_holder holder)
{
    return vector_last(&account->statements)->held[holder] - account->statements.items[0].held[holder];
}

static inline int64_t account_rss_growth(const struct rss_account *account)
{
    return vector_last(&account->statements)->rss - account->statements.items[0].rss;
}

// True where the growth is mostly memory that the allocator keeps beyond the live blocks.
// `allocated_bytes` shows whether we see that allocator's blocks at all.
bool account_shows_fragmentation(const struct rss_account *account, uint64_t allocated_bytes);
