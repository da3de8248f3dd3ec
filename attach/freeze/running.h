// Saves the memory of a program that goes on running, in our own memory, so that nothing is charged to the
// program. The result shows no single moment. A pointer leads to a known block as long as the block is read
// after the pointer, so what holds blocks is read first, and older heaps before newer ones.
#pragma once

#include "attach/freeze/description.h"

// Fills in the program's map from before and after. What we have no room for is not saved, and the reader
// then reads it from the program.
void running_save(struct description *description, const struct target *target, struct freeze_map *before,
                  struct freeze_map *after);
