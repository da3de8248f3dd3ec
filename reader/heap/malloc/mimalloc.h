// mimalloc, whose heap cannot be walked. Only a recording knows its blocks.
#pragma once

#include "reader/heap/heap.h"

extern const struct allocator mimalloc_allocator;
