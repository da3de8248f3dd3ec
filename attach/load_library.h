// Makes a borrowed thread dlopen the tracking library.
#pragma once

#include "attach/remote.h"

// True if the program, in its own root, sees our library under this path.
bool library_is_visible(const struct target *target, const char *path);

enum load_result {
    LOAD_DONE,
    LOAD_FAILED,
    LOAD_HINDERED, // another thread kept the loader's lock: let this one go, and try again
};

enum load_result load_library(struct remote *remote, const struct modules *modules, const char *path,
                              struct error *error);
