// Finds the control blocks of a space's threads, including those of the ended threads whose stacks glibc
// keeps.
#pragma once

#include "reader/heap/space.h"

struct control_blocks {
    VECTOR(uint64_t) addresses;
    bool has_blank; // one that must exist is all zeros, so its stack is missing from the space
};

void control_blocks_init(struct control_blocks *controls, struct space *space);
void control_blocks_deinit(struct control_blocks *controls);

// Returns false if the control block is in none of glibc's lists, as when a stack of the program's own has
// been handed back to it.
bool control_block_is_listed(struct space *space, uint64_t control);
