// Error reporting. A failure is passed up as a sentence for the user, which says what failed, on what, why,
// and how to fix it.
#pragma once

#include "share/util/compiler.h"

#include <stdbool.h>

struct error {
    char text[1024];
    int code; // for the few failures that a caller must tell apart; error_set leaves it alone
};

// The arguments may include error->text itself, to add context to it.
void error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

// Sets the error and yields false, for use as `return fail(error, ...)`.
#define fail(...) (error_set(__VA_ARGS__), false)

// Prints "PROGRAM: message" on stderr in one write, with control characters made visible.
void say(const char *format, ...) PRINTF_LIKE(1, 2);
