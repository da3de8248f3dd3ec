// Under --sample these stand before the hooks of heap.h, and let a call that is no sample pass in a few
// instructions.
#pragma once

#include "preload/hooks/heap.h"

hook_function hook_sampled_malloc, hook_sampled_calloc, hook_sampled_realloc, hook_sampled_free;
// glibc's functions call no other allocation function, so these need not even mark the thread.
hook_function hook_sampled_libc_malloc, hook_sampled_libc_calloc, hook_sampled_libc_realloc;

// glibc's malloc, which serves a realloc of nothing. Set before the jumps are written.
extern uintptr_t libc_malloc;
