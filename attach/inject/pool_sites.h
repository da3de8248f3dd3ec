// Finds the functions that --pool names in a program.
#pragma once

#include "attach/options/pool_spec.h"

struct hook_sites;

// Whether it is one of their functions, or the compiler's copy of one.
bool pool_specs_mention(const struct pool_specs *specs, const char *name);

// Adds the hooks that belong in this module, also in one that is loaded later.
void pools_add_sites(const struct pool_specs *specs, struct hook_sites *sites,
                     const struct function_table *table);

// Once all present modules have been added, and before anything is changed.
bool pools_check_sites(const struct pool_specs *specs, const struct hook_sites *sites, struct error *error);
