// Gives the VM's many small tables and caches to the nearest object that points to them, without knowing
// their layouts. This comes last, so that it takes no block whose owner is known exactly.
#pragma once

#include "reader/heap/holders/scripts/ruby/state.h"

// A claimed block adopts the blocks of malloc up to `depth` pointers away. Of these levels, counting its own,
// the first `holding_depth` hold the objects that they point to. The others are weak.
static inline void ruby_adopt(struct ruby *ruby, uint32_t block, uint8_t depth, uint8_t holding_depth)
{
    if (block != ID_NONE)
        vector_push(&ruby->adoptions, (struct ruby_adoption){block, depth, holding_depth});
}

// Makes the block at the address a part of `owner`, which then adopts in that way.
void ruby_adopt_part(struct ruby *ruby, uint32_t owner, uint64_t address, uint8_t depth,
                     uint8_t holding_depth);

// Like script_guesses(), but pays for them.
struct edge_cursor ruby_guesses(struct ruby *ruby, uint32_t block);

// Spares what the blocks in `foreign` lead to.
void ruby_finish_adoptions(struct ruby *ruby);
