// Finds a trace's index, and reads its parts.
#pragma once

#include "reader/trace/file_reader.h"
#include "reader/trace/index.h"

// In this list, the segments' places have been turned into file offsets.
typedef VECTOR(struct index_segment) segment_list;

// Returns an empty list if the trace has no index, or if its segments are inconsistent.
segment_list index_find(const struct file_reader *file);

// Returns false unless a valid record of this type is at `offset`. `payload` is valid until `file` is next
// read.
bool index_read_part(struct file_reader *file, uint64_t offset, enum record_type type,
                     struct cursor *payload);
