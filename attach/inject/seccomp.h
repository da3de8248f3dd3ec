// Checks whether a program's seccomp filters would harm it because of the system calls that we add.
#pragma once

#include "attach/ptrace/threads.h"
#include "share/protocol/library_calls.h"

struct seccomp_request {
    enum call_purpose purpose; // TO_ATTACH, TO_RELEASE or TO_COPY
    bool force, follows_forks;
    // The checks add the purposes that a recording must do without: TO_ASK, TO_LEARN_LUA or TO_SPARE_LIMITS.
    unsigned forbidden;
};

// Returns the largest number of filters that any thread has. A rise shows that a filter has been added.
long seccomp_most_filters(const struct target *target);

// Returns true if any thread has a filter that may differ from memattach's own.
bool seccomp_needs_check(const struct target *target);

// Checks every thread.
bool seccomp_check(struct tracing *tracing, struct seccomp_request *request, struct error *error);
// Checks one thread, which must be stopped.
bool seccomp_check_thread(pid_t tid, struct seccomp_request *request, struct error *error);
