// Keeps many recordings from using up memattach's descriptors, or what their readers share with the program:
// memory, the limits on processes, and the user's allowance for pipes.
#pragma once

#include "share/util/error.h"

#include <stddef.h>

// Only this many get the huge pages and the large pipe that make a busy program a little faster, and a reader
// that looks often while the program is idle.
enum { FEW_RECORDINGS = 16 };

// Fails if one more recording would take too much, beside the `count` that there are.
bool headroom_check(size_t count, struct error *error);

// Returns false if a connection must wait to be accepted.
bool headroom_allows_connection(void);

// Returns the size for one more recording's pipe.
int headroom_pipe_size(size_t count);
