// File helpers: complete reads and writes, and opening files inside the root of a less trusted program.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool write_fully(int fd, const void *bytes, size_t size);
bool read_fully(int fd, void *bytes, size_t size);
bool pread_fully(int fd, void *bytes, size_t size, uint64_t offset);

// Returns a file's content with a NUL after it, which the caller frees, or NULL with errno set. `size` may be
// NULL.
char *read_file_at(int directory, const char *path, size_t *size);

// Returns an O_PATH descriptor for `path` as a process with that root sees it. No symlink can lead outside
// the root.
int locate_in_root(int root, const char *path);

// Opens what an O_PATH descriptor names.
int reopen(int located, int flags);

// Opens the file for reading only if it is regular, because opening a device or a pipe has side effects.
// Closes `located`, which may be -1.
int reopen_regular(int located);

// Takes an exclusive flock. Returns false with errno set, which is EWOULDBLOCK after the timeout.
bool lock_within(int fd, uint64_t timeout_us);

bool same_file(int a, int b);

// Raises this process's limit on open files to the hard limit.
void allow_many_descriptors(void);

// Returns the path that the kernel gives for an open file, or "". The caller frees it.
char *path_of_fd(int fd);
