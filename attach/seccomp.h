// Finds out whether a program's seccomp filters would harm it for the system calls that we add.
#pragma once

#include "attach/target.h"

struct seccomp_needs {
    bool follow; // -f adds calls
    bool force; // go ahead where a filter cannot be read
};

bool seccomp_check(const struct target *target, struct seccomp_needs needs, struct error *error);
