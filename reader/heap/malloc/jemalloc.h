// jemalloc 5 keeps a pointer to the start of each extent, which for a block of a page or more is the
// block itself. Were those roots, no such block could be found lost.
#pragma once

#include "reader/heap/space.h"

// Adds the words that hold them.
void jemalloc_find_extent_pointers(struct space *space, span_list *words);
