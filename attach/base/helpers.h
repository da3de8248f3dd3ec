// Finds the reader and the tracking library: beside memattach in a build folder, or in the
// libexec folder of the same installation, wherever that has been moved.
#pragma once

#include "share/util/error.h"

struct helpers {
    char *reader, *library;
    char *preload; // the library, by a name that LD_PRELOAD does not split
};

bool helpers_init(struct helpers *helpers, struct error *error);
void helpers_deinit(struct helpers *helpers);
