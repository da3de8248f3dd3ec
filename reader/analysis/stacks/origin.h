// Tells from its path whose code a line is: the user's own, a library's, or the runtime's.
#pragma once

#include "reader/analysis/profile.h"

// The later an origin, the better its lines serve as a site.
enum origin { ORIGIN_LOADER, ORIGIN_STANDARD, ORIGIN_PACKAGE, ORIGIN_OWN };

// ORIGIN_LOADER is the machinery of import and require, and the stub that starts an installed program.
enum origin origin_of_script(const struct profile *profile, const struct location *location);

// The system's libraries are ORIGIN_STANDARD. Its programs are ORIGIN_PACKAGE, so that a server's plug-in
// counts as the user's code.
enum origin origin_of_module(const char *path);

static inline bool origin_is_loader(const struct profile *profile, const struct location *location)
{
    return location->kind == FRAME_SCRIPT && origin_of_script(profile, location) == ORIGIN_LOADER;
}
