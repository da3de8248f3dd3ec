// A source's blocks by group, such as the name of their pool.
#pragma once

#include "reader/analysis/tallies.h"

// The ids are those of the groups' locations; blocks without one are left out. Not ranked yet.
struct tallies groups_of(const struct profile *profile);
