// Finds, over a series of RSS scans, whose mappings have lately gained the most resident memory.
#pragma once

#include "reader/record/rss/rss_scan.h"

struct mapper {
    uint32_t bucket; // ID_NONE for the memory whose mapping was not seen
    uint64_t bytes, checkpoints[2]; // resident now, and at the last two checkpoints
};

// A zeroed structure is ready for use.
struct mappers {
    struct id_map by_bucket;
    VECTOR(struct mapper) list;
    uint64_t scans;
    uint32_t leader; // the value of METRIC_MAPPING_BUCKET
};

// Takes in a finished scan, and updates the leader.
void mappers_update(struct mappers *mappers, const struct rss_scan *scan);
