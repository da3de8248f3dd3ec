// Failures travel upwards as a sentence for the user: what failed, on what, why, and the fix.
#pragma once

#include "share/util/compiler.h"

#include <stdbool.h>

struct error {
    char text[1024];
};

// The arguments may include error->text itself, to add context to it.
void error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

// Sets the error and is false: `return fail(error, ...)`.
#define fail(...) (error_set(__VA_ARGS__), false)

// Prints "PROGRAM: message" on stderr in one write, with control characters made visible.
void say(const char *format, ...) PRINTF_LIKE(1, 2);
