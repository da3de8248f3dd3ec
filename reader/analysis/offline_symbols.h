// Gives names and lines to frames that were recorded without, from files with the same build-id.
#pragma once

#include "reader/analysis/profile.h"

struct symbol_places {
    word_list debug_folders;
    const char *sysroot; // or NULL
};

// Also asks the servers in DEBUGINFOD_URLS, if that is set.
void symbols_add_afterwards(const struct symbol_places *places, struct profile *profile);
