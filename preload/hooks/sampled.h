// Under --sample these stand before the hooks on glibc's own functions, which call no other allocation
// function. So a call that is no sample passes without the thread being marked, in a few instructions.
#pragma once

#include "preload/hooks/heap.h"

hook_function hook_sampled_malloc, hook_sampled_calloc, hook_sampled_realloc, hook_sampled_free;

// glibc's malloc, which serves a realloc of nothing. Set before the jumps are written.
extern uintptr_t libc_malloc;
