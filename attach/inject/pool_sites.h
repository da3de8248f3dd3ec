// Finds the functions that --pool names in a program.
#pragma once

#include "attach/inject/hook_site.h"
#include "attach/options/pool_spec.h"

// Returns true if the name is that of a pool function, or of the compiler's clone of one.
bool pool_specs_mention(const struct pool_specs *specs, const char *name);

// Adds the pool functions that this module defines. The module may have been loaded during the recording.
void pools_add_sites(const struct pool_specs *specs, struct hook_sites *sites,
                     const struct function_table *table);

// Call this after all current modules have been added, and before the program is changed.
bool pools_check_sites(const struct pool_specs *specs, const struct hook_sites *sites, struct error *error);
