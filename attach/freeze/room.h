// Whether there is memory for a copy of the program. While the copy lives, each page that the program
// writes is doubled, and that must never be what gets it killed.
#pragma once

#include "attach/process/target.h"

bool freeze_has_room(const struct target *target, struct error *error);
