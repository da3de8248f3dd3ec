// memattach snapshot's --list and --why, which tell of single blocks and so never go into a trace.
// A group is given as frames of its stack, joined by semicolons: "unreachable;Widget".
#pragma once

#include "reader/snapshot/census.h"

#include <stdio.h>

bool explain_list(const struct census *census, const char *group, FILE *out, struct error *error);

// `subject` is an address, or a group for its first block. The census needs holders. Variables are
// named from the files below `root`, which may be -1.
bool explain_why(const struct census *census, const char *subject, int root, FILE *out, struct error *error);
