// Keeps events out of a file that the program puts on the number of our pipe.
#pragma once

#include "preload/call.h"

// For dup2 and dup3.
void hook_dup(struct call *call);
