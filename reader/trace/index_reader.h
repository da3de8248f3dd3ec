// Finds a trace's index, and reads its parts.
#pragma once

#include "reader/trace/file_reader.h"
#include "reader/trace/index.h"

// Their places have been turned into offsets.
typedef VECTOR(struct leaf) leaf_list;

// Empty where the trace has no index, or one whose leaves do not fit together.
leaf_list index_find(const struct file_reader *file);

// False unless a sound record of this type is there. `payload` lasts until `file` reads on.
bool index_read_part(struct file_reader *file, uint64_t offset, enum record_type type,
                     struct cursor *payload);
