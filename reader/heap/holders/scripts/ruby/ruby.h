// Joins the heap of CRuby to a still heap.
#pragma once

#include "reader/heap/holders/scripts/runtime.h"

extern const struct script_runtime ruby_runtime;
