// What a folded trace says of its processes: their table in the overview, and one image.
#pragma once

#include "reader/trace/rewrite/trace_scan.h"

// Adds the processes of a recording or of a folded trace.
void fold_add_processes(struct overview *overview, const struct trace_scan *scan);

// Sorts the processes. While there are more than `most`, older ones that ended alike share a row.
void fold_limit_processes(struct overview *overview, size_t most);

// Appends an image that stands for all the processes, after the model of `scan`'s.
void fold_put_image(buffer *out, const struct trace_scan *scan, uint64_t start_wall_us);
