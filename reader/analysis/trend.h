// What a site's memory does over time. trends/trends.h works it out.
#pragma once

#include "share/util/compiler.h"

#include <stdbool.h>
#include <stdint.h>

enum trend_kind { TREND_GROWING, TREND_LEVELLED, TREND_CHURNING, TREND_RELEASED, TREND_KINDS };

// With fewer samples than this, no curve is classed as growing.
enum { TREND_FEWEST_SAMPLES = 5 };

struct trend {
    uint64_t bytes_per_s; // 0 unless it is growing
    uint64_t site_bytes_per_s; // of the whole site, where this is a share of it
    uint64_t grew_to; // if it is growing: the bytes that it held before any freeing at shutdown
    uint64_t record_for_us; // if the recording is too short to tell: how long one would be enough
    bool replaces_older; // its curve rises, but only as older blocks are freed
};

// A sum is growing if any part of it is.
static inline void trend_add(struct trend *sum, const struct trend *part)
{
    sum->bytes_per_s += part->bytes_per_s;
    sum->site_bytes_per_s = MAXIMUM(MAXIMUM(sum->site_bytes_per_s, part->site_bytes_per_s), sum->bytes_per_s);
    sum->grew_to += part->grew_to;
    sum->record_for_us = sum->bytes_per_s ? 0 : MAXIMUM(sum->record_for_us, part->record_for_us);
    sum->replaces_older = !sum->bytes_per_s && (sum->replaces_older || part->replaces_older);
}
