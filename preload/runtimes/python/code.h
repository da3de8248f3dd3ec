// Names and lines from CPython's code objects. It reads only what never changes, and so needs no GIL.
#pragma once

#include "preload/runtimes/key_cache.h"
#include "preload/runtimes/script_stack.h"

extern struct key_cache python_code_keys;

// Keys are cached by address, so between these two we hear of each code object's end. Both only store.
void python_code_watch(uintptr_t code_type);
void python_code_unwatch(bool module_is_gone);

// The hash of all that `python_code_describe` reads; 0 if the object is not code.
uint64_t python_code_find_key(uintptr_t object);

// The same, or 0 if it is not cached. Does not touch the object.
ALWAYS_INLINE uint64_t python_code_cached_key(uintptr_t object)
{
    return cached_key_get(key_cache_entry(&python_code_keys, object), object);
}

// The frame's subject is the code object, and its detail the instruction's number.
void python_code_describe(const struct script_frame *frame, struct frame_text *text);
