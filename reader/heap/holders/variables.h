// Names a place in a module's static data, by its symbol where the module's file has one.
#pragma once

#include "reader/heap/space.h"

// NULL outside all modules. Files are looked for below `root`, which may be -1. The caller frees it.
char *variable_at(struct space *space, uint64_t address, int root);
