// Keeps events from being written to a file that the program puts on the descriptor of our pipe.
#pragma once

#include "preload/base/call.h"

// Hooks dup2 and dup3.
void hook_dup(struct call *call);
