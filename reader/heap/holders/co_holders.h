// Finds, for each node, which edges of its dominator lead to it. If their labels differ, as when two members
// index the same records, the node is shared.
#pragma once

#include "reader/heap/holders/dominators.h"

enum { MOST_CO_HOLDERS = 8 };

struct label_set {
    uint32_t count, has_others;
    uint32_t labels[MOST_CO_HOLDERS]; // in order of id
};

struct co_holders {
    struct steps *steps;
    uint32_t *of_node; // a label + 1, or SEVERAL_LABELS + an index into `sets`
    VECTOR(struct label_set) sets;
    struct id_map set_ids, unions, shared_labels;
};

enum { SEVERAL_LABELS = 1U << 31 };

void co_holders_init(struct co_holders *co_holders, const struct holder_graph *graph,
                     const struct dominators *dominators, struct steps *steps);
void co_holders_deinit(struct co_holders *co_holders);

static inline bool co_holders_share(const struct co_holders *co_holders, uint32_t node)
{
    return co_holders->of_node[node] >= SEVERAL_LABELS;
}

// Returns the label that leads to a shared node from its dominator. Its last step names each holder.
uint32_t co_holders_label(struct co_holders *co_holders, uint32_t node);
