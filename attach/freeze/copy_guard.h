// Kills the copy before it can take the program to its memory limit. The copy's page tables are charged to
// the program's cgroup, and so is each page that the program writes while the copy lives. The kernel would
// kill the copy first, but systemd and Kubernetes end a whole service after any OOM kill in it.
//
// The guard is a process of its own, so that it goes on while memattach is busy or stopped.
#pragma once

#include "attach/process/target.h"

struct copy_guard {
    pid_t pid; // 0 if it is not running
    int socket;
};

// Returns how much room a copy needs at any time: what the program could write before the guard has reacted.
uint64_t copy_guard_reserve(const char *status);

// Call this before the copy is made, and copy_guard_start as soon as it exists.
bool copy_guard_init(struct copy_guard *guard, const struct target *target, struct error *error);
void copy_guard_start(struct copy_guard *guard, pid_t copy);
bool copy_guard_has_killed(const struct copy_guard *guard);
void copy_guard_deinit(struct copy_guard *guard);
