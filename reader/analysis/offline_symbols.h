// Offline symbolization: finds functions and lines for frames that were recorded without them, in files with
// the same build-id.
#pragma once

#include "reader/analysis/profile.h"

struct symbol_places {
    word_list debug_folders;
    const char *sysroot; // or NULL
};

// This also asks the servers in DEBUGINFOD_URLS, if that is set. What it finds is kept for later
// calls, so all calls must pass the same places.
void symbolize_offline(const struct symbol_places *places, struct profile *profile);
