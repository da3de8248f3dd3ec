// The conservative scan: which blocks a chain of pointers leads to. Any aligned word that points
// anywhere into a block counts. Memory is read once, in order; the chains are followed afterwards.
#pragma once

#include "reader/heap/block_index.h"
#include "reader/heap/space.h"

enum fate {
    FATE_UNDECIDED, // nothing was found to hold it, but not everything could be searched
    FATE_ANCHORED,
    FATE_STACK_ONLY, // every chain to it starts in a stack or a register
    FATE_UNREFERENCED, // lost, and not even a lost block points to it
    FATE_LOST_IN_CYCLE, // stands for a ring of lost blocks, to which no other points
    FATE_LOST_INDIRECTLY,
    FATE_COUNT,
};

static inline bool fate_is_lost(enum fate fate)
{
    return fate >= FATE_UNREFERENCED;
}

enum root_kind { ROOT_NONE, ROOT_MEMORY, ROOT_KERNEL, ROOT_STACK, ROOT_REGISTER };

// What holds a block, on a shortest chain from a root.
struct holder {
    uint64_t kind : 8; // ROOT_NONE for another block
    uint64_t where : 56; // an address, a thread's id, or that block + 1
};

struct reach_query {
    const struct heap_block *blocks; // by address, none overlapping
    uint32_t count;
    const span_list *no_roots; // the allocator's own memory, in any order
    bool is_partial; // so no block can be called lost
    bool wants_holders;
    // Shown all memory that is read, in order of address. May be NULL.
    void (*on_piece)(void *context, const struct piece *piece);
    void *context;
};

struct reach {
    struct block_index index;
    uint8_t *fates;
    struct holder *holders; // if wanted
};

// deinit must follow either way.
bool reach_init(struct reach *reach, struct space *space, const struct reach_query *query,
                struct error *error);
void reach_deinit(struct reach *reach);
