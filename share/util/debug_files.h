// The places where a module's separate debug file may be.
#pragma once

#include "share/util/build_id.h"

// Where a debug folder keeps the file for this build-id. The caller frees it.
char *build_id_path(const char *folder, const struct build_id *build_id);

// Is given an open regular file, which it must not close. True if that is the one.
typedef bool debug_file_taker(void *context, int fd);

// Each offers files until one is taken, and says whether one was. This looks in the program's root, and
// then among our own debug files.
bool debug_file_by_build_id(int root, const struct build_id *build_id, debug_file_taker *take, void *context);

// `link` is the name in the .gnu_debuglink of the module at `path`.
bool debug_file_by_link(int root, const char *path, const char *link, debug_file_taker *take, void *context);

bool debug_file_at(int root, const char *path, debug_file_taker *take, void *context);
