// Names a type, and the words of its objects.
#pragma once

#include "reader/heap/holders/scripts/python/objects.h"

// Fills in the type's `name` and `labels`, unless it has them. All names in the code must be known.
void python_name_type(struct python *python, struct python_type *type);
