// Sums one trace of a merged profile once more, by itself and on its own clock.
#pragma once

#include "reader/analysis/load/input.h"

// It borrows the merged profile's definitions. Its fields refer to one another, so it must not be moved.
struct single_process {
    struct profile profile;
    VECTOR(uint32_t) owners; // for each of its allocating stacks, the index in the merged profile
    struct trace_facts facts;
    struct input input;
};

// The profile has no samples if the process lies outside the query's window.
void single_process_init(struct single_process *process, const struct profile *merged,
                         const struct query *query, size_t trace);
void single_process_deinit(struct single_process *process);
