// What memattach tells the user of a recording: as it starts, while it lasts, and at its end.
#pragma once

#include "attach/record/recording.h"

void summary_announce(const struct recording *recording, const struct options *options);

void summary_show_status(const struct options *options, uint64_t elapsed_us, uint64_t live_bytes,
                         uint64_t allocations_per_s, size_t process_count);

// Prints why the recording ended, its totals and the next command. False if it ended in failure.
bool summary_print(const struct recording *recording, const struct options *options);
