// Tells references from holders. In a server nearly everything points back to a few central objects, as each
// client does to its database. Taken as holders, those pointers would make every variable share every byte.
//
// So where a static variable points to a block, and so does one member of several other objects, that member
// holds nothing. Links between objects of one type, as in a list or a tree, always hold.
#pragma once

#include "reader/heap/holders/groups.h"
#include "reader/heap/holders/holder_graph.h"

// `central` has the nodes that such a variable holds.
void references_drop(struct holder_graph *graph, const struct groups *groups, const uint64_t *central);
