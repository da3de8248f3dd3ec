// Judges the growth that no site shows, from the RSS breakdown alone: that inside a runtime's collected heap,
// and that of the program's own mappings.
#pragma once

#include "reader/analysis/rss_breakdown.h"

// Compiled code and caches make a healthy runtime creep up by less than this.
enum { RUNTIME_CREEP_BYTES = 2 << 20 };

struct unseen_growth {
    bool is_growing; // it keeps rising
    bool is_most; // it is most of what the RSS gained, whether or not it has stopped
    uint64_t bytes_per_s; // 0 unless it is growing
    uint64_t gained_bytes;
    uint64_t record_for_us; // if it rises as a warm-up might: how long a recording would tell
};

struct collector_words {
    const char *name, *heap;
    const char *next_step; // PID stands for the process
    const char *perf_map; // how to get one, or NULL
};

// Returns NULL if the program has no collector that we know.
const struct collector_words *collector_of(const struct rss_breakdown *breakdown);

// `end_us` is on the samples' clock.
struct unseen_growth growth_in_collector(const struct rss_breakdown *breakdown, uint64_t end_us);
struct unseen_growth growth_in_own_mappings(const struct rss_breakdown *breakdown, uint64_t end_us);

// These return sentences without their capital and full stop, which the caller frees. A `pid` of 0 leaves the
// word PID in the advice.
char *collector_headline(const struct collector_words *collector, struct unseen_growth growth);
// Returns what follows the headline where the growth may be a warm-up.
char *collector_doubt(struct unseen_growth growth);
char *collector_advice(const char *advice, uint64_t pid);
char *own_mappings_headline(struct unseen_growth growth);
