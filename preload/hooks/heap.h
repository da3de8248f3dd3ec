// Hooks the allocation functions. A thunk enters each hook with the program's own arguments and return
// address, and with the original function as a fifth argument. Only the original sets errno.
#pragma once

#include <stdint.h>

// Every hooked function takes at most four integer arguments, and all four are passed on.
typedef uintptr_t original_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
typedef uintptr_t hook_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, original_function *);

hook_function hook_malloc, hook_calloc, hook_memalign, hook_posix_memalign, hook_realloc, hook_reallocarray,
    hook_resize_in_place, hook_strdup, hook_free, hook_new;
