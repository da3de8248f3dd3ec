// Whole reads and writes, and opening files inside a less trusted program's root.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool write_fully(int fd, const void *bytes, size_t size);
bool read_fully(int fd, void *bytes, size_t size);

// A file's content with a NUL after it, or NULL and errno. The caller frees it. `size` may be NULL.
char *read_file_at(int directory, const char *path, size_t *size);

// An O_PATH descriptor for `path` as a process with that root sees it. No symlink leads outside.
int locate_in_root(int root, const char *path);

// Opens what an O_PATH descriptor names.
int reopen(int located, int flags);

// Opens it for reading only if it is a regular file: opening a device or a pipe has effects.
// Closes `located`, which may be -1.
int reopen_regular(int located);

// An exclusive flock. False with errno, which is EWOULDBLOCK if another keeps it for that long.
bool lock_within(int fd, uint64_t timeout_us);

bool same_file(int a, int b);

// Raises our limit as far as it goes.
void allow_many_descriptors(void);
