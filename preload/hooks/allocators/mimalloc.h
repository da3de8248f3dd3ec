// Frees the blocks of a mimalloc heap that is destroyed. mimalloc itself says where they are.
#pragma once

#include "preload/base/call.h"
#include "preload/events/session.h"
#include "preload/hooks/heap.h"

call_hook hook_heap_destroy;
hook_function hook_malloc_at; // (size, alignment, offset)

// Call this in the hook that has recorded a block which is aligned at an offset.
void mimalloc_record_offset_block(struct recorder *recorder, uintptr_t frame, uintptr_t block);
