// Names generated code from the "START SIZE NAME" lines that a JIT appends to /tmp/perf-PID.map.
#pragma once

#include "reader/symbols/request.h"
#include "share/util/ranges.h"

#include <sys/types.h>

typedef VECTOR(struct frame_reference) frame_reference_list;

// A zeroed structure is ready for use.
struct perf_map {
    range_list entries; // in the file's order; the value is the name's address
    ino_t inode;
    off_t read_up_to;
    uint64_t end_hash;
    frame_reference_list unnamed; // the frames that none of the first `searched_entries` has
    size_t searched_entries;
};

void perf_map_deinit(struct perf_map *map);

// Reads the lines that were added since the last call. `fd` may be -1.
void perf_map_update(struct perf_map *map, int fd);

typedef void perf_map_callback(void *context, uint64_t frame, const char *name);

// Calls back for each of these frames that the map names, and for those from earlier calls that it names by
// now.
void perf_map_name(struct perf_map *map, const struct frame_reference *frames, size_t count,
                   perf_map_callback *callback, void *context);
