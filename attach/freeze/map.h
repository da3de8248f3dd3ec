// Reads a process's mappings from /proc/PID/smaps, and notes which can hold pointers and which a fork leaves
// out.
#pragma once

#include "share/linux/proc.h"
#include "share/protocol/frozen.h"

enum fork_trait {
    FORK_COPIES,
    FORK_LEAVES_OUT, // MADV_DONTFORK or MADV_WIPEONFORK
    FORK_IS_UNSAFE, // a userfaultfd may block the fork, and huge pages may run out
};

struct freeze_mapping {
    struct frozen_region region;
    const char *path;
    enum fork_trait trait;
};

struct freeze_map {
    VECTOR(struct freeze_mapping) mappings;
    char *text;
};

// The map is empty if the process has ended.
void freeze_map_init(struct freeze_map *map, pid_t id);
void freeze_map_deinit(struct freeze_map *map);
