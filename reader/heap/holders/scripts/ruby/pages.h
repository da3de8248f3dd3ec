// Finds the pages of Ruby's collector by their shape, and makes a block of each slot in use.
#pragma once

#include "reader/heap/holders/scripts/ruby/state.h"

// Fills in the pages, and the lists of the objects that are needed before all others.
void ruby_find_pages(struct ruby *ruby, const struct heap *heap, struct script_blocks *blocks);

// Up to 3.2, young objects have their buffers in one large arena, most of which is free. Takes the word of
// static data at `place` as its address, if it is.
void ruby_try_transient_heap(struct ruby *ruby, uint64_t place);
void ruby_add_transient_blocks(struct ruby *ruby, const struct heap *heap, struct script_blocks *blocks);
