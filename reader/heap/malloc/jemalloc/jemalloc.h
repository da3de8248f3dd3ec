// Walks the heap of jemalloc 5, however it is linked or named. It needs no symbols.
#pragma once

#include "reader/heap/heap.h"

extern const struct allocator jemalloc_allocator;
