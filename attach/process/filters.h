// Reads a thread's seccomp filters, and works out what they would do to a system call.
#pragma once

#include "share/util/memory.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>

struct confinement {
    long mode, filter_count; // the count is -1 before Linux 5.9
};

struct confinement confinement_of(pid_t tid);
// Parses the text of a status file.
struct confinement confinement_in(const char *status);

// Returns true if the thread has filters other than memattach's. Filters are inherited, so if it has as many
// as memattach does, they are the container's, as under docker exec.
bool confinement_has_own_filters(struct confinement confinement);

typedef VECTOR(struct sock_fprog) filter_list;

// Reads the filters of a thread that we have stopped. This needs root, outside any filter. Call
// filters_deinit even after a failure.
bool filters_init(filter_list *filters, pid_t tid);
void filters_deinit(filter_list *filters);

// Returns the SECCOMP_RET_ action that the kernel would take. A call that would only be logged counts as
// allowed.
uint32_t filters_action(const filter_list *filters, int number, const uint64_t arguments[6]);

// Returns true if a thread that we have stopped may make the call, and false if it may not or that cannot be
// determined.
bool filters_allow(pid_t tid, int number, const uint64_t arguments[6]);
