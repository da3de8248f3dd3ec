// Records the source "python", by wrapping the allocator behind PyMem_Malloc and PyObject_Malloc.
#pragma once

#include "preload/events/runtime.h"

// Call it once Python has chosen its allocators. Other threads may be using them. Plain malloc is not
// wrapped.
void python_allocator_wrap(struct recorder *recorder, const struct loaded_module *module);
// This only stores to memory, so it is safe wherever the thread was stopped.
void python_allocator_unwrap(bool module_is_gone);

// If our wrapper has been replaced by the original allocator, wraps that again. If by another, tells the user
// once.
void python_allocator_check(struct recorder *recorder);
