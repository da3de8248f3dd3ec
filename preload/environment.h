// The two variables that bring the library into a new program, which the program must not see.
#pragma once

#include "share/protocol/library.h"

#include <stddef.h>

// Takes them out of the environment in place, and copies out the address of memattach's socket.
// False if they are not there.
bool environment_take_ours(char **environment, char address[JOIN_ADDRESS_SIZE]);

// Bytes that environment_add_ours needs; 0 if they are there already.
size_t environment_size_with_ours(char *const *environment);
char **environment_add_ours(void *space, char *const *environment, const struct session_settings *settings);
