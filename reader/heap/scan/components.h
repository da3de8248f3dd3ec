// Finds the strongly connected components of the graph's lost blocks.
#pragma once

#include "reader/heap/scan/graph.h"

// Each component's members, and then their number. A component comes after all that it points to.
typedef VECTOR(uint32_t) component_list;

// It may leave out a block that is linked to no other lost block.
component_list components_of_lost(const struct graph *graph);
