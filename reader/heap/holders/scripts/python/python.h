// CPython's heap.
#pragma once

#include "reader/heap/holders/scripts/runtime.h"

extern const struct script_runtime python_script_runtime;
