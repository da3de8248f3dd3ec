// Pools that --pool describes, and those that a program reports through memattach.h.
#pragma once

#include "share/pools.h"
#include "share/util/error.h"

struct control_totals;
struct hook_sites;
struct module;
struct modules;

// Starts zeroed.
struct pool_specs {
    struct pool_settings settings;
};

// Takes the value of one --pool.
bool pool_specs_add(struct pool_specs *specs, const char *text, struct error *error);
void pool_specs_deinit(struct pool_specs *specs);

// Adds the hooks that belong in this module, also in one that is loaded later.
void pools_add_sites(const struct pool_specs *specs, struct hook_sites *sites, struct modules *modules,
                     const struct module *module);

// Once all present modules have been added, and before anything is changed.
bool pools_check_sites(const struct pool_specs *specs, const struct hook_sites *sites, struct error *error);

// Tells each hook's hits at the end of a recording.
void pools_summarise(const struct pool_specs *specs, const struct control_totals *totals);
