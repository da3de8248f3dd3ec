// Costs summed up by an id, such as a call tree's node or a location, and ranked.
#pragma once

#include "reader/analysis/costs.h"
#include "share/util/id_map.h"

struct tally {
    uint32_t id;
    uint64_t rank_cost; // set by tallies_rank
    struct costs costs;
};

// Starts zeroed.
struct tallies {
    VECTOR(struct tally) list;
    struct id_map indexes;
};

void tallies_deinit(struct tallies *tallies);
void tallies_add(struct tallies *tallies, uint32_t id, const struct costs *costs);

// Drops those without this cost, and puts the costliest first. Nothing may be added afterwards.
void tallies_rank(struct tallies *tallies, enum cost_kind kind);
