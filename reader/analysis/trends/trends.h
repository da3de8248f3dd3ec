// Works out the trend of each site, and shares it out among the site's stacks, so that every format gives the
// same answer however it groups them. Each process is judged by itself and on its own clock.
#pragma once

#include "reader/analysis/profile.h"

// Sets the profile's `trends`. Call it after suppressions have been applied. With several traces it reads
// each once more.
void trends_judge(struct profile *profile, const struct query *query);

// Does the same for a profile of one trace, whose stacks have the sites with these locations.
void trends_judge_process(struct profile *profile, const uint32_t *site_of_owner);
