// Finds out whether a program's seccomp filters would harm it for the system calls that we add.
#pragma once

#include "attach/options.h"
#include "attach/target.h"

// What a filter forbids that a recording can do without.
struct seccomp_limits {
    bool forbids_asking; // the calls by which the library asks memattach for something
    bool forbids_lua;
};

bool seccomp_check(const struct target *target, const struct options *options, struct seccomp_limits *limits,
                   struct error *error);

enum seccomp_need {
    REQUIRED,
    MAY_FAIL, // an error is harmless, but a signal is not
    TO_ASK, // made only under -f, or when a module is loaded; an error is harmless
    FOR_LUA, // made by the private state from which a Lua's layout is learnt; an error is harmless
};

struct seccomp_call {
    const char *name;
    int number;
    enum seccomp_need need;
    uint64_t arguments[6]; // typical of those that filters look at
};

// The same for other calls. The error names the call, and offers no fix.
bool seccomp_check_calls(const struct target *target, const struct seccomp_call *calls, size_t count,
                         bool force, struct error *error);
