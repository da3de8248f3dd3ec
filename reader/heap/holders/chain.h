// Finds a shortest chain of the pointers that hold a block, so that the chain agrees with the block's path.
// Where there is none, as for a lost block, any pointers will do.
#pragma once

#include "reader/heap/holders/holders.h"
#include "reader/heap/scan/reach.h"

struct chain_link {
    uint32_t block;
    uint32_t offset, label; // of its pointer to the link before; the offset may be OFFSET_UNKNOWN
};

struct chain {
    VECTOR(struct chain_link) links; // the subject first
    struct holder root; // what points to the last link; its kind is ROOT_NONE for a script's root or for none
    uint32_t root_label; // may be NO_STEPS
};

void chain_init(struct chain *chain, uint32_t subject);

// This comes after holders_find(). The scan must have kept chains.
void chain_find(struct chain *chain, const struct holders *holders, const struct reach *reach);

// A zeroed chain may be deinitialised.
void chain_deinit(struct chain *chain);
