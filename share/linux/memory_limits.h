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
