// Makes a borrowed thread dlopen the tracking library.
#pragma once

#include "attach/remote.h"

// True if the program, in its own root, sees our library under this path.
bool library_is_visible(const struct target *target, const char *path);

bool load_library(struct remote *remote, const struct modules *modules, const char *path,
                  struct error *error);
