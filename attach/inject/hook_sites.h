// Chooses which of a program's functions get which hook, and makes the patch plan for them.
#pragma once

#include "attach/inject/hook_site.h"
#include "attach/options/options.h"

// Replaces the content of `sites`, which starts zeroed. The caller frees `sites->list`.
void hook_sites_find(struct hook_sites *sites, struct modules *modules, const struct options *options);

// Adds the sites of one module. `sites` may start zeroed.
void hook_sites_add_module(struct hook_sites *sites, struct modules *modules, const struct module *module,
                           const struct options *options);

// Adds the sites to `plan`, and fails if an essential one cannot be patched. Any other site that cannot be
// patched is named in `warning`, which is otherwise left unchanged.
bool hook_sites_plan(const struct hook_sites *sites, struct modules *modules,
                     const uint64_t hooks[HOOK_KIND_COUNT], struct patch_plan *plan, struct error *warning,
                     struct error *error);
