// Under --sample, these hooks run before those of heap.h. They pass on a call that is not sampled in a few
// instructions.
#pragma once

#include "preload/hooks/heap.h"

hook_function hook_sampled_malloc, hook_sampled_calloc, hook_sampled_realloc;
// glibc's allocation functions do not call one another, so the thread need not be marked busy, and the thunk
// itself passes most calls on. These hooks get the rest. The last never gets NULL, which the thunk sends to
// malloc.
hook_function hook_sampled_libc_malloc, hook_sampled_libc_calloc, hook_sampled_libc_realloc;
