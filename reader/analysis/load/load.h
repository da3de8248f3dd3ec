// Loads traces into a profile. Symbols can follow the chunks that need them, and filters need symbols, so
// each trace is read twice: the first pass takes the definitions, and the second sums the chunks.
#pragma once

#include "reader/analysis/load/accumulator.h"

// Reads each of the query's files up to its end or its first damage. Call profile_deinit even after a
// failure.
bool profile_init(struct profile *profile, struct query *query, struct error *error);

// Makes a profile without traces, for a caller that adds records to it one by one.
void profile_init_empty(struct profile *profile);
void profile_deinit(struct profile *profile);

// Passes the rows that were counted to the observer, in order of time and the base's first. The profile does
// not change.
void profile_replay(const struct profile *profile, const struct query *query, struct observer observer);
