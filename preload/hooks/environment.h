// Adds and removes the two environment variables that load the library into a new program. The program must
// not see them.
#pragma once

#include "share/protocol/library.h"

#include <stddef.h>

// Removes the variables in place, and copies out the address of memattach's socket. Returns false if they are
// not there. `environment` may be NULL.
bool environment_take_ours(char **environment, char address[HANDSHAKE_ADDRESS_SIZE]);

// Returns how many bytes environment_add_ours needs, or 0 if the variables are already there.
size_t environment_size_with_ours(char *const *environment);
char **environment_add_ours(void *space, char *const *environment, const char *library, const char *address);

// Writes a path for a library that the new program inherits as a descriptor. environment_take_ours closes it.
void environment_name_descriptor(char library[LIBRARY_PATH_SIZE], int fd);
