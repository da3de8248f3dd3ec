// Under --sample these stand before the hooks of heap.h, and let a call that is no sample pass in a few
// instructions.
#pragma once

#include "preload/hooks/heap.h"

hook_function hook_sampled_malloc, hook_sampled_calloc, hook_sampled_realloc;
// glibc's functions call no other allocation function, so a call need not even mark the thread, and most
// pass in the thunk. These get the rest. The last never gets NULL, which goes to malloc.
hook_function hook_sampled_libc_malloc, hook_sampled_libc_calloc, hook_sampled_libc_realloc;
