// Recognises, among a program's modules, those that map memory and manage it themselves: a runtime whose
// collected heap we cannot see into, and a malloc that replaces libc's.
#pragma once

#include "reader/trace/format.h"
#include "share/linux/proc.h"
#include "share/util/id_map.h"

// A zeroed structure is ready for use.
struct memory_managers {
    struct id_map examined; // for each module's inode, what it is
    bool has_collector, has_mapping_malloc;
    enum collector collector;
    uint64_t collector_inode;
};

// `memory` is the program's /proc/PID/mem. If it is -1, modules are known only by their file names.
void memory_managers_find(struct memory_managers *managers, const struct memory_map *map, int memory);

// Returns true if the collector's code is at this address.
bool collector_has_code(const struct memory_managers *managers, const struct memory_map *map,
                        uint64_t address);

// Returns true if a mapping's place or name shows that it is the collector's heap.
bool collector_has_mapping(const struct memory_managers *managers, const struct mapping *mapping);
