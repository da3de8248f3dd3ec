// Finds out whether a program's seccomp filters would harm it for the system calls that we add.
#pragma once

#include "attach/options/options.h"
#include "attach/process/filters.h"
#include "attach/ptrace/tracing.h"

// What a filter forbids that a recording can do without.
struct seccomp_limits {
    bool forbids_asking; // the calls by which the library asks memattach for something
    bool forbids_lua;
    bool forbids_limit_calls;
};

enum seccomp_need {
    REQUIRED,
    MAY_FAIL, // an error is harmless, but a signal is not
    TO_ASK, // made only under -f, or when a module is loaded; an error is harmless
    FOR_LUA, // made by the private state from which a Lua's layout is learnt; an error is harmless
    FOR_LIMITS, // made to spare the program's resource limits; an error is harmless
};

struct seccomp_call {
    const char *name;
    int number;
    enum seccomp_need need;
    uint64_t arguments[6]; // typical of those that filters look at
};

struct seccomp_request {
    const struct seccomp_call *calls;
    size_t count;
    bool follow, force;
    const char *fix; // ends the error
};

// The calls of an attach and the recording, and those that free a session.
struct seccomp_request seccomp_request_to_record(const struct options *options);
struct seccomp_request seccomp_request_to_release(bool force);

// That of the thread with the most filters; ours if none has any of its own.
struct confinement seccomp_strictest(const struct target *target);
bool seccomp_needs_check(struct confinement strictest);

bool seccomp_check(struct tracing *tracing, const struct seccomp_request *request,
                   struct seccomp_limits *limits, struct error *error);
// For one thread, which is stopped.
bool seccomp_check_thread(pid_t tid, const struct seccomp_request *request, struct error *error);
