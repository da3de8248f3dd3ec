#include "attach/inject/pool_sites.h"

#include "attach/base/console.h"
#include "share/util/text.h"

// A clone has a name such as take.constprop.0 or take.isra.0. take.cold is not a clone, but a part of take.
static bool is_clone(const char *name, const char *original)
{
    const char *suffix = text_starts_with(name, original) ? name + strlen(original) : "";
    return *suffix == '.' && !strstr(suffix, ".cold");
}

bool pool_specs_mention(const struct pool_specs *specs, const char *name)
{
    vector_for_each(function, &specs->functions) {
        if (text_equal(name, function->name) || is_clone(name, function->name))
            return true;
    }
    return false;
}

static void add_site(struct hook_sites *sites, const struct pool_function *function, struct symbol symbol)
{
    struct hook_site site = {.kind = HOOK_POOL,
                             .essential = !function->is_optional,
                             .symbol = symbol,
                             .datum = function->hook.datum};
    memcpy(site.name, function->name, sizeof site.name);
    vector_push(&sites->list, site);
}

void pools_add_sites(const struct pool_specs *specs, struct hook_sites *sites,
                     const struct function_table *table)
{
    vector_for_each(function, &specs->functions) {
        struct symbol first = function_table_find(table, function->name);
        if (first.address)
            add_site(sites, function, first);
        // A static function from a header has a copy in each file that uses it.
        vector_for_each(listed, &table->listed) {
            if (text_equal(listed->name, function->name) && listed->symbol.address != first.address)
                add_site(sites, function, listed->symbol);
            sites->has_clone[function->hook.number] |= is_clone(listed->name, function->name);
        }
    }
}

static bool is_found(const struct pool_function *function, const struct hook_sites *sites)
{
    vector_for_each(site, &sites->list) {
        if (site->kind == HOOK_POOL && site->datum == function->hook.datum)
            return true;
    }
    return false;
}

static bool check_presence(const struct pool_specs *specs, const struct hook_sites *sites,
                           struct error *error)
{
    struct error missing = {""};
    vector_for_each(function, &specs->functions) {
        bool found = is_found(function, sites), has_clone = sites->has_clone[function->hook.number];
        if (found && has_clone)
            console_say("pool %s: the compiler has made a copy of %s, whose calls are not seen; see nm",
                        pool_of(specs, function), function->name);
        if (found || function->is_optional)
            continue;
        if (has_clone)
            return fail(
                error,
                "it has only a copy of %s that the compiler has reshaped; look up its name with nm, and "
                "its arguments with a debugger, or name a function that calls it",
                function->name);
        error_set(&missing, "%s%s%s", missing.text, *missing.text ? ", " : "", function->name);
    }
    return !*missing.text ||
           fail(error,
                "it has no function %s; check the spelling, install its debug symbols, or put ? after a name "
                "that is loaded later",
                missing.text);
}

// An address can have only one hook, and a linker may fold two functions into one.
static bool check_distinct(const struct hook_sites *sites, struct error *error)
{
    vector_for_each(site, &sites->list) {
        for (const struct hook_site *other = sites->list.items; other < site; other++) {
            if (other->symbol.address != site->symbol.address ||
                (site->kind != HOOK_POOL && other->kind != HOOK_POOL))
                continue;
            if (site->kind != other->kind)
                return fail(error, "%s is recorded already, without --pool; leave it out",
                            site->kind == HOOK_POOL ? site->name : other->name);
            if (site->datum != other->datum)
                return fail(error, "its functions %s and %s are the same code; name only one in --pool",
                            other->name, site->name);
        }
    }
    return true;
}

bool pools_check_sites(const struct pool_specs *specs, const struct hook_sites *sites, struct error *error)
{
    return check_presence(specs, sites, error) && check_distinct(sites, error);
}
