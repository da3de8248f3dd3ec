// Tells the user about a recording when it starts, while it lasts, and when it ends.
#pragma once

#include "attach/record/recording_set.h"

void summary_announce(const struct recording *recording, const struct options *options);

void summary_show_status(const struct recording_set *set, uint64_t elapsed_us);

// Prints why the recording ended, its totals and the next command. Returns false if it ended in failure.
bool summary_print(const struct recording *recording, const struct options *options);

// Says the same in one line, for a watch's log.
void summary_log(const struct recording *recording, const struct options *options);
