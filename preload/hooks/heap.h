// The hooks on allocation functions. A thunk enters each with the program's own arguments and
// return address, and with the unhooked function as a fifth argument. They leave errno to it.
#pragma once

#include <stdint.h>

// Every hooked function takes at most four integer arguments, and all four are passed on.
typedef uintptr_t original_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
typedef uintptr_t hook_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, original_function *);

hook_function hook_malloc, hook_calloc, hook_memalign, hook_posix_memalign, hook_realloc, hook_reallocarray,
    hook_resize_in_place, hook_strdup, hook_free, hook_new;
