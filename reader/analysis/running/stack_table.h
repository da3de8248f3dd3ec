// Holds each distinct stack of many growing traces once. load/sharing.h does that for traces which are whole.
#pragma once

#include "reader/analysis/profile.h"

struct stack_table {
    struct profile definitions; // every frame has a location
    struct id_map modules, frames, stacks;
    VECTOR(bool) has_symbols; // by frame
    bool has_changed; // for the caller to clear
};

// The table's ids for one source of stacks, or 0 for those not yet copied. Starts zeroed.
struct stack_ids {
    VECTOR(uint32_t) of_frames;
    VECTOR(uint32_t) of_stacks;
};

void stack_table_init(struct stack_table *table);
void stack_table_deinit(struct stack_table *table);
void stack_ids_deinit(struct stack_ids *ids);

// Returns the table's id for one of the source's stacks.
uint32_t stack_table_add(struct stack_table *table, const struct profile *source, struct stack_ids *ids,
                         uint32_t stack);

// Names the frames that were copied before their symbols had come.
void stack_table_add_symbols(struct stack_table *table, const struct profile *source,
                             const struct stack_ids *ids);
