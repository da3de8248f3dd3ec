// Finds how much memory, and how many tasks, a process may use, given the machine and its cgroups.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct memory_limits {
    uint64_t total;
    uint64_t room; // what is free or can be reclaimed
    bool room_is_of_cgroup;
    uint64_t commit_room; // what may still be mapped, where the kernel does not overcommit
    uint64_t task_room; // how many more processes and threads its cgroups allow
};

struct memory_limits memory_limits_of(pid_t id);

struct cgroup_usage {
    uint64_t limit;
    uint64_t used; // without page cache and whatever else the kernel can reclaim
};

// Finds the limit that is most used up, among those of the process's cgroup and its ancestors. Returns false
// if there is none.
bool cgroup_usage_of(pid_t id, struct cgroup_usage *usage);

// Returns what is left under the limits that we share with the process, or UINT64_MAX if there are none.
uint64_t cgroup_room_shared_with(pid_t id);
