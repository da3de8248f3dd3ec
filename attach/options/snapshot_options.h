// Parses the command line of memattach snapshot.
#pragma once

#include "share/protocol/snapshot.h"
#include "share/util/error.h"

#include <sys/types.h>

struct snapshot_options {
    pid_t pid; // 0 for a core
    const char *core, *sysroot;
    const char *output; // NULL if no trace is wanted
    const char *list, *why; // empty if not given
    uint64_t limit;
    bool has_limit;
    int pause, approximate, force; // flags that getopt_long sets
};

// `arguments` start at the word "snapshot". --help and --version end the process.
bool snapshot_options_init(struct snapshot_options *options, int count, char **arguments,
                           struct error *error);
