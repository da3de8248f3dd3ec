// Where the text of a --pool comes from: the value itself, a file, or a ready spec.
#pragma once

#include "share/util/error.h"

// As UTF-8 without a byte order mark, or NULL. The caller frees it.
char *pool_text_of(const char *value, struct error *error);
