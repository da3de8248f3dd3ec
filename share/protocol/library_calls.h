// Lists the system calls that the tracking library adds to a program's own, so that a seccomp filter can be
// checked before they are made.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum call_purpose {
    TO_RECORD = 1 << 0,
    TO_LOAD = 1 << 1, // the loader makes these as it maps the library
    TO_ASK = 1 << 2, // to send a request over memattach's socket
    TO_PATCH = 1 << 3,
    TO_LEARN_LUA = 1 << 4, // the private state from which Lua's layout is learnt makes these
    TO_SEARCH_LUA = 1 << 5,
    TO_SPARE_LIMITS = 1 << 6,
    TO_MAP = 1 << 7, // to map a new thread's buffers
    TO_RESUME_WAIT = 1 << 8, // the kernel makes this after the program was stopped and continued
    TO_NAME_THREADS = 1 << 9,
    TO_WAKE_READER = 1 << 10, // without the pipe
    ANY_PURPOSE = (1 << 11) - 1,
    // memattach makes a borrowed thread issue the calls for these purposes. See attach/inject/seccomp.c.
    TO_ATTACH = 1 << 11,
    TO_RELEASE = 1 << 12,
    TO_COPY = 1 << 13,
};

struct library_call {
    const char *name;
    int number;
    // Both are sets of purposes. For those in `used_for`, the call may fail, but must not raise a signal.
    unsigned required_for, used_for;
    uint64_t arguments[6]; // typical values of the arguments that filters test
};

extern const struct library_call library_calls[];
extern const size_t library_call_count;
