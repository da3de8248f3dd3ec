// A thread's seccomp filters, and what they would do to a system call.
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
// From the text of a status file.
struct confinement confinement_in(const char *status);

static inline bool confinement_equal(struct confinement a, struct confinement b)
{
    return a.mode == b.mode && a.filter_count == b.filter_count;
}

// Filters are inherited, so as many as we have ourselves are the container's, as under docker exec.
bool confinement_has_own_filters(struct confinement confinement);

struct filters {
    VECTOR(struct sock_fprog) list;
};

// Of a thread that we have stopped. It takes root, outside any filter. deinit must follow either way.
bool filters_init(struct filters *filters, pid_t tid);
void filters_deinit(struct filters *filters);

// The SECCOMP_RET_ action that the kernel would take; ALLOW also where it would only log the call.
uint32_t filters_action(const struct filters *filters, int number, const uint64_t arguments[6]);

// Whether a thread that we have stopped may make the call. False where that cannot be told.
bool filters_allow(pid_t tid, int number, const uint64_t arguments[6]);
