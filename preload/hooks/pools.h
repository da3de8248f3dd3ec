// Hooks the functions that a --pool spec names.
#pragma once

#include "preload/base/call.h"
#include "preload/events/session.h"

call_hook hook_pool;

// Announces the pools' sources. Call it outside malloc, just before recording starts.
void pools_begin(struct recorder *recorder);
