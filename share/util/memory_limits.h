// How much memory a process may have, by the machine and by its cgroups.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct memory_limits {
    uint64_t total;
    uint64_t room; // what is free or can be reclaimed
    bool room_is_of_cgroup;
};

struct memory_limits memory_limits_of(pid_t id);
