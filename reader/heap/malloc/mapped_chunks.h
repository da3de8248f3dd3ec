// glibc keeps no list of the chunks that are mappings of their own, so they are found by their headers,
// which the program's data can imitate. But it counts them, and that tells the false ones.
#pragma once

#include "reader/heap/malloc/heap.h"

// Takes the false ones out of heap->segments. False if no choice agrees with glibc's count.
bool mapped_chunks_verify(struct heap *heap, struct space *space, block_list *blocks);
