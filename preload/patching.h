// Carries out memattach's patch plan. Both return 0 or a negative errno.
#pragma once

#include "share/protocol/library.h"

// Maps the pages for thunks that are not mapped yet. -EEXIST if a place has been taken since.
int patching_map_pages(struct library_interface *interface);

// Writes the thunks and the jumps. Only while no thread can be in those functions.
int patching_apply(const struct patch_plan *plan);
