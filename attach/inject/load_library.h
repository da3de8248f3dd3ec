// Has a borrowed thread dlopen the tracking library, and otherwise leaves the loader's state unchanged.
#pragma once

#include "attach/inject/safe_point.h"

// Returns true if the program sees the same file at that path as memattach does.
bool library_is_visible(const struct target *target, const char *path);

// Borrows a thread as many times as the loading needs.
bool load_library(struct borrowing *borrowing, const char *path, struct error *error);
