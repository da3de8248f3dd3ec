#include "attach/pools.h"

bool pool_specs_add(struct pool_specs *specs, const char *text, struct error *error)
{
    (void)specs;
    return fail(error, "cannot use '%s'", text);
}

void pool_specs_deinit(struct pool_specs *specs)
{
    (void)specs;
}

void pools_add_sites(const struct pool_specs *specs, struct hook_sites *sites, struct modules *modules,
                     const struct module *module)
{
    (void)specs, (void)sites, (void)modules, (void)module;
}

bool pools_check_sites(const struct pool_specs *specs, const struct hook_sites *sites, struct error *error)
{
    (void)specs, (void)sites, (void)error;
    return true;
}

void pools_summarise(const struct pool_specs *specs, const struct control_totals *totals)
{
    (void)specs, (void)totals;
}
