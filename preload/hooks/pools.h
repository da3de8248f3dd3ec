// The hooks on a pool's functions.
#pragma once

#include "preload/call.h"
#include "preload/exports.h"
#include "preload/session.h"

call_hook hook_pool;

// Outside malloc, just before the gate opens.
void pools_begin(struct recorder *recorder);

// Whether to ask memattach for hooks in a module that has just been loaded.
bool pools_may_be_in(const struct session *session, const struct exports *module);
