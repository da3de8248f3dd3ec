// Gives each block of a holder graph the one path under which its bytes count.
#pragma once

#include "reader/heap/holders/holder_graph.h"

// The nodes of one shape at the end of one path.
struct position {
    uint32_t path, shape;
    uint32_t previous, depth; // of the positions that lead here from the root's, which is 0
    uint32_t label; // of the edge from the previous one
};

struct paths {
    uint32_t *position_of; // by block; 0 for one that nothing holds
    VECTOR(struct position) positions;
    bool is_cut; // there were too many, so some nodes count under the path of a holder further up
};

void paths_init(struct paths *paths, const struct holder_graph *graph, struct steps *steps);
void paths_deinit(struct paths *paths);
