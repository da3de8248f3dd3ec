// Fetches the text of a --pool option, which is the value itself, a file, or a built-in spec.
#pragma once

#include "share/util/error.h"

// Returns the text as UTF-8 without a byte order mark, or NULL. The caller frees it.
char *pool_text_of(const char *value, struct error *error);
