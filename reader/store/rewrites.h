// Carries out a step on traces that are no longer written. The old files are untouched until the new one is
// complete and on the disk.
#pragma once

#include "reader/store/choice.h"

// If the disk is to blame for a failure, the error's code is the errno.
bool rewrite_ended(const struct inventory *inventory, const struct step *step,
                   const struct circumstances *now, struct error *error);
