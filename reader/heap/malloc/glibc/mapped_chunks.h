// The chunks that are mappings of their own. glibc keeps no list of them, so they are found by their headers,
// which the program's data can imitate. glibc's count of them reveals the false ones.
#pragma once

#include "reader/heap/malloc/glibc/state.h"

// Since glibc 2.43, this flag may be set in a mapped chunk's previous size.
enum { MAPPED_IN_HUGE_PAGES = 1 };

// Returns true if a mapped chunk, whose first header has `size_word`, starts `mapping` and fits in it. Then
// sets the mapping's end, and the block.
bool mapped_chunk_read(struct space *space, uint64_t size_word, struct range *mapping,
                       struct heap_block *block);

// Removes the false chunks from heap->segments. Returns false if no selection agrees with glibc's count.
bool mapped_chunks_verify(struct glibc_heap *heap);
