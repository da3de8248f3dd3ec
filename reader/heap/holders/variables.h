// Names the global variable that an address is part of.
#pragma once

#include "reader/heap/holders/native/places.h"

// Returns NULL if the address is in no module. The caller frees the text.
char *variable_at(const struct places *places, uint64_t address);
