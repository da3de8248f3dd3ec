// Finds where Python's paths start: its modules, and its threads' frames.
#pragma once

#include "reader/heap/holders/scripts/python/objects.h"

// Makes the label the only path to the object.
void python_add_root(struct python *python, uint64_t object, uint32_t label);

// `sys` is that module of one interpreter.
void python_add_modules(struct python *python, uint64_t sys);
void python_add_threads(struct python *python);
