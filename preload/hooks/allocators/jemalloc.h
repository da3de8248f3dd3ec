// Tells the reader which arena each of jemalloc's blocks was asked from, and when an arena is reset or
// destroyed. jemalloc cannot list an arena's blocks, and its look-up of one block takes a global lock.
#pragma once

#include "preload/base/call.h"
#include "preload/hooks/heap.h"

hook_function hook_mallocx, hook_rallocx, hook_sampled_mallocx, hook_sampled_rallocx;
call_hook hook_mallctl;
