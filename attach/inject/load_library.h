// Has a borrowed thread dlopen the tracking library, and leaves the loader as it was otherwise.
#pragma once

#include "attach/inject/borrowing.h"

// Whether the program has the same file at that path.
bool library_is_visible(const struct target *target, const char *path);

// Borrows a thread as often as it takes.
bool load_library(struct borrowing *borrowing, const char *path, struct error *error);
