// Finds out whether a program's seccomp filters would harm it for the system calls that we add.
#pragma once

#include "attach/options.h"
#include "attach/target.h"

// `may_ask` becomes false where a filter forbids only the calls by which the library asks memattach
// for something, which without -f it can do without.
bool seccomp_check(const struct target *target, const struct options *options, bool *may_ask,
                   struct error *error);
