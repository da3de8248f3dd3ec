// The system calls that the tracking library adds to a program's own, for judging a seccomp filter ahead.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum call_purpose {
    TO_RECORD = 1 << 0,
    TO_LOAD = 1 << 1, // the loader's, as it maps the library
    TO_ASK = 1 << 2, // memattach, over its socket
    TO_PATCH = 1 << 3,
    TO_LEARN_LUA = 1 << 4, // those of the private state from which a Lua's layout is learnt
    TO_SEARCH_LUA = 1 << 5,
    TO_SPARE_LIMITS = 1 << 6,
    TO_MAP = 1 << 7, // a new thread's buffers
    ANY_PURPOSE = (1 << 8) - 1,
};

struct library_call {
    const char *name;
    int number;
    unsigned required_for, used_for; // purposes; for the second an error is harmless, but a signal is not
    uint64_t arguments[6]; // typical of those that filters look at
};

extern const struct library_call library_calls[];
extern const size_t library_call_count;
