// Names for generated code, from the "START SIZE NAME" lines that a JIT appends to /tmp/perf-PID.map.
#pragma once

#include "reader/symbols/ranges.h"

#include <sys/types.h>

// Starts zeroed.
struct perf_map {
    range_list entries; // in the file's order; the value is the name's address
    ino_t inode;
    off_t read_up_to;
};

void perf_map_deinit(struct perf_map *map);

// Reads what is new. `fd` may be -1.
void perf_map_update(struct perf_map *map, int fd);

// By the newest entry, since a JIT reuses addresses. NULL if there is none.
const char *perf_map_find(const struct perf_map *map, uint64_t address);
