// Looks now and then for jumps that another library has overwritten without the library noticing (see
// preload/hooks/rehook.h), and writes new ones over its patches.
#pragma once

#include "attach/options/options.h"
#include "attach/process/target.h"

// A zeroed structure is ready for use.
struct rehook {
    uint64_t next_us;
    uint64_t lost_site; // what the last look found, or 0
    unsigned repairs;
};

// Call this periodically. `interface` is the library's. It looks once in `slowdown` seconds. Returns true if
// calls may have been missed.
bool rehook_watch(struct rehook *rehook, const struct target *target, uint64_t interface,
                  const struct options *options, unsigned slowdown);
