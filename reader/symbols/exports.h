// The exported functions of a module whose file is gone, read from the program's memory.
#pragma once

#include "reader/symbols/ranges.h"
#include "reader/symbols/request.h"

// Adds nothing unless that very module is still loaded.
void exports_read(range_list *symbols, const struct module_reference *module);
