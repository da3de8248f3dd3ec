// Tells whether --name, --unit or --cgroup selects a process. A unit is recognised by the path in
// /proc/PID/cgroup, so systemd is never asked, and the unit need not exist yet.
#pragma once

#include "attach/options/options.h"
#include "share/util/id_map.h"

#include <regex.h>

struct selection {
    const struct options *options;
    VECTOR(regex_t) patterns; // one for each name
    VECTOR(char *) units; // with their suffixes
    struct id_map members; // the pids in the cgroups
    char *text; // the selectors, for people
};

// Call selection_deinit even after a failure.
bool selection_init(struct selection *selection, const struct options *options, struct error *error);
void selection_deinit(struct selection *selection);

// `name` may be longer than the kernel keeps it. If `pid` is not 0, a name that the kernel has cut is
// completed from that process's command line.
bool selection_has_name(const struct selection *selection, const char *name, pid_t pid);

bool selection_has_unit_of(const struct selection *selection, pid_t pid);

// The second function answers as of the last call of the first.
void selection_read_cgroups(struct selection *selection);
bool selection_has_cgroup_of(const struct selection *selection, pid_t pid);
