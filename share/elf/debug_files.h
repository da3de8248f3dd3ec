// Searches the places where a module's separate debug file may be.
#pragma once

#include "share/elf/build_id.h"

// Returns the path at which a debug folder keeps the file for this build-id. The caller frees it.
char *build_id_path(const char *folder, const struct build_id *build_id);

// Is called with an open regular file, which it must not close, or with -1 and errno for one that may not be
// read. Returns true to accept the file.
typedef bool debug_file_taker(void *context, int fd, const char *path);

// Each of these offers files to `take` until it accepts one, and returns whether it did. The first looks in
// the program's root, and then among our own debug files.
bool debug_file_by_build_id(int root, const struct build_id *build_id, debug_file_taker *take, void *context);

// `link` is the name in the .gnu_debuglink of the module at `path`.
bool debug_file_by_link(int root, const char *path, const char *link, debug_file_taker *take, void *context);

bool debug_file_at(int root, const char *path, debug_file_taker *take, void *context);
