// The source "python": wraps the allocator behind PyMem_Malloc and PyObject_Malloc.
#pragma once

#include "preload/runtimes/runtime.h"

// Once Python has chosen its allocators. Other threads may be using them. It leaves plain malloc alone.
void python_allocator_wrap(struct recorder *recorder, const struct exports *module);
// Only stores.
void python_allocator_unwrap(bool module_is_gone);

// If ours has been replaced, wraps the same allocator again, or tells the user once of another.
void python_allocator_check(struct recorder *recorder);
