// Hooks the allocation functions that no hook of heap.h fits. A union allocator_hook describes each.
#pragma once

#include "preload/base/call.h"

call_hook hook_allocator;
