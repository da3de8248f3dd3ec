// Walks the heap of glibc's malloc. It knows the structures of glibc 2.17 to 2.43, and needs no symbols.
#pragma once

#include "reader/heap/heap.h"

extern const struct allocator glibc_allocator;
