// Implements memattach snapshot's --list and --why. They describe single blocks, and so never go into a
// trace. A group is given as frames of its stack, joined by semicolons, as in "unreachable;Widget".
#pragma once

#include "reader/heap/holders/chain.h"
#include "reader/snapshot/heap_profile.h"

#include <stdio.h>

bool explain_list(const struct heap_profile *profile, const char *group, FILE *out, struct error *error);

// `subject` is an address, or a group, which stands for its first block. This comes before the profile's
// holders are found. Call chain_deinit() even after a failure.
bool explain_choose(struct chain *chain, const struct heap_profile *profile, const char *subject,
                    struct error *error);

// Needs the profile's holders, but no longer the program's memory.
void explain_why(const struct heap_profile *profile, struct chain *chain, FILE *out);
