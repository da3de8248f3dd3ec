// Reads names and lines from CPython's code objects. It reads only immutable fields, and so needs no GIL.
#pragma once

#include "preload/events/script_stack.h"
#include "preload/runtimes/key_cache.h"

extern struct key_cache python_code_keys;

// Keys are cached by address, so between these two calls the deallocator of code objects is wrapped. Both
// only store to memory.
void python_code_watch(uintptr_t code_type);
void python_code_unwatch(bool module_is_gone);

// Returns the hash of all that `python_code_describe` reads, or 0 if the object is not code.
uint64_t python_code_find_key(uintptr_t object);

// Returns the same hash if it is cached, or else 0. It does not read the object.
ALWAYS_INLINE uint64_t python_code_cached_key(uintptr_t object)
{
    return cache_entry_find(key_cache_entry(&python_code_keys, object), object);
}

// The frame's subject is the code object, and its detail the instruction's number.
void python_code_describe(const struct script_frame *frame, struct frame_text *text);
