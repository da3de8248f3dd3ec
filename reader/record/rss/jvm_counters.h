// Reads the counters that HotSpot shares with jstat. The RSS says little of a JVM's heap, since the JVM
// cycles through as much memory as it is allowed.
#pragma once

#include "share/linux/proc.h"

// Returns the bytes of classes and of objects that have left eden, or 0 if the counters cannot be read or do
// not say. `memory` is the program's /proc/PID/mem.
uint64_t jvm_surviving_bytes(const struct memory_map *map, int memory);
