#include "attach/inject/hook_sites.h"

#include "attach/inject/allocator_sites.h"
#include "attach/inject/jumps.h"
#include "attach/inject/pool_sites.h"
#include "share/protocol/mapping_calls.h"
#include "share/protocol/runtimes/markers.h"
#include "share/protocol/unwind_calls.h"
#include "share/util/text.h"

#include <stdio.h>

struct known_function {
    const char *name;
    enum hook_kind kind;
    uint64_t datum;
};

static const struct known_function process_functions[] = {
    {"_Fork", HOOK_RAW_FORK}, {"clone", HOOK_CLONE},       {"unshare", HOOK_UNSHARE}, {"setns", HOOK_SETNS},
    {"execve", HOOK_EXECVE},  {"execveat", HOOK_EXECVEAT}, {"fexecve", HOOK_FEXECVE},
};

// In libgcc_s the others all call the first three. A copy that is linked in may have those inlined.
enum { SHARED_LIBGCC_FUNCTIONS = 3 };
static const struct known_function unwind_functions[] = {
    {"__register_frame_info_bases", HOOK_UNWIND_DATA, UNWIND_REGISTER},
    {"__register_frame_info_table_bases", HOOK_UNWIND_DATA, UNWIND_REGISTER_LIST},
    {"__deregister_frame_info_bases", HOOK_UNWIND_DATA, UNWIND_DEREGISTER},
    {"__register_frame", HOOK_UNWIND_DATA, UNWIND_REGISTER},
    {"__register_frame_info", HOOK_UNWIND_DATA, UNWIND_REGISTER},
    {"__register_frame_table", HOOK_UNWIND_DATA, UNWIND_REGISTER_LIST},
    {"__register_frame_info_table", HOOK_UNWIND_DATA, UNWIND_REGISTER_LIST},
    {"__deregister_frame", HOOK_UNWIND_DATA, UNWIND_DEREGISTER},
    {"__unw_add_dynamic_eh_frame_section", HOOK_UNWIND_DATA, UNWIND_REGISTER},
    {"__unw_remove_dynamic_eh_frame_section", HOOK_UNWIND_DATA, UNWIND_DEREGISTER},
};

// A search covers one module. Its table lists the functions of the full symbol table that might be hooked.
struct search {
    struct hook_sites *sites;
    struct function_table table;
};

static bool may_be_hooked(const void *pools, const char *name)
{
    for (size_t i = 0; text_starts_with(name, "__") && i < LENGTH(unwind_functions); i++) {
        if (text_equal(name, unwind_functions[i].name))
            return true;
    }
    return pool_specs_mention(pools, name) || allocators_mention(name);
}

static void add_site(struct search *search, const struct known_function *function, bool essential)
{
    struct hook_site site = {.kind = function->kind,
                             .datum = function->datum,
                             .essential = essential,
                             .in_application = search->table.module->role == ROLE_APPLICATION,
                             .symbol = function_table_find(&search->table, function->name)};
    if (site.kind == HOOK_SYSCALL)
        site.bypass = BYPASS_SYSCALL;
    snprintf(site.name, sizeof site.name, "%s", function->name);
    if (site.symbol.address)
        vector_push(&search->sites->list, site);
}

static void add_runtimes(struct search *search, uint32_t wanted)
{
    static const char *const markers[RUNTIME_KINDS] = {RUNTIME_MARKERS};
    const char *const *const names[RUNTIME_KINDS] = {RUNTIME_HOOKED_NAMES};
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        if (!(wanted >> kind & 1) ||
            !module_symbol(search->table.modules, search->table.module, markers[kind]).address)
            continue;
        for (uint64_t i = 0; names[kind][i]; i++) {
            struct known_function function = {names[kind][i], HOOK_RUNTIME,
                                              kind << RUNTIME_FUNCTION_BITS | i};
            add_site(search, &function, false);
        }
    }
}

static void add_unwinder(struct search *search)
{
    bool is_shared_libgcc = text_starts_with(path_file_name(search->table.module->mapping->path), "libgcc_s");
    if (!function_table_find(&search->table, UNWIND_MARKER).address)
        return;
    for (size_t i = 0; i < (is_shared_libgcc ? SHARED_LIBGCC_FUNCTIONS : LENGTH(unwind_functions)); i++)
        add_site(search, &unwind_functions[i], false);
}

// The library must see these calls, or its descriptors, memory and system calls could harm the program.
static void add_safeguards(struct search *search)
{
    add_site(search, &(struct known_function){"dup2", HOOK_DUP}, true);
    add_site(search, &(struct known_function){"dup3", HOOK_DUP}, true);
    add_site(search, &(struct known_function){"mlockall", HOOK_MLOCKALL}, true);
    add_site(search, &(struct known_function){"prctl", HOOK_PRCTL}, true);
    add_site(search, &(struct known_function){"syscall", HOOK_SYSCALL}, true);
}

// mprotect is always hooked, since it shows when another library has overwritten a hook.
static void add_mapping_calls(struct search *search, uint32_t track)
{
    for (size_t i = 0; i < MAPPING_CALLS; i++) {
        bool is_wanted = mapping_call_is_wanted(i, track);
        struct known_function function = {mapping_call_names[i],
                                          i == CALL_MPROTECT ? HOOK_MPROTECT : HOOK_MAPPING,
                                          is_wanted ? i : MAPPING_CALLS};
        if (is_wanted || i == CALL_MPROTECT)
            add_site(search, &function, false);
    }
}

void hook_sites_add_module(struct hook_sites *sites, struct modules *modules, const struct module *module,
                           const struct options *options)
{
    struct search search = {sites, {modules, module}};
    if (module->role == ROLE_LOADER)
        add_site(&search, &(struct known_function){modules->libc_traits->loader_hook, HOOK_LOADER}, true);
    if (module->role == ROLE_LIBC)
        add_safeguards(&search);
    if (module == modules->libc)
        add_mapping_calls(&search, options->track);
    if (module == modules->libc && (options->holders || options->follow_forks))
        add_site(&search, &(struct known_function){"_exit", HOOK_EXIT}, false);
    if (module->role == ROLE_LOADER || module->role == ROLE_OURS)
        return;
    // An attach must know about an allocator even if it is not hooked, in order to find a safe point.
    bool seeks_allocator = options->track & TRACK_HEAP || !options->command;
    if (module->role != ROLE_LIBC && (seeks_allocator || options->pools.settings.count))
        function_table_read(&search.table, may_be_hooked, &options->pools);
    size_t earlier = sites->list.count;
    if (seeks_allocator && allocators_add_sites(sites, &search.table, options->sample_interval != 0) &&
        module->role == ROLE_APPLICATION)
        sites->allocator_in_application = true;
    if (!(options->track & TRACK_HEAP))
        sites->list.count = earlier;
    add_runtimes(&search, options->runtimes);
    add_unwinder(&search);
    if (module->role == ROLE_LIBC)
        add_site(&search, &(struct known_function){"pthread_setname_np", HOOK_THREAD_NAME}, false);
    pools_add_sites(&options->pools, sites, &search.table);
    vector_deinit(&search.table.listed);
}

void hook_sites_find(struct hook_sites *sites, struct modules *modules, const struct options *options)
{
    struct search in_libc = {sites, {modules, modules->libc}};
    vector_deinit(&sites->list);
    *sites = (struct hook_sites){0};
    vector_for_each(module, &modules->list)
        hook_sites_add_module(sites, modules, module, options);
    for (size_t i = 0; i < LENGTH(process_functions); i++)
        add_site(&in_libc, &process_functions[i], false);
}

static bool plan_site(const struct hook_site *site, struct modules *modules, const uint64_t *hooks,
                      struct patch_plan *plan, struct error *error)
{
    struct hook_call hook = {hooks[site->kind], site->kind == HOOK_EXECVEAT ? 5 : 4, .datum = site->datum,
                             site->bypass};
    if (site->bypass == BYPASS_MALLOC || site->bypass == BYPASS_CALLOC)
        hook.datum = hooks[HOOK_DATA_THREADS];
    else if (site->bypass == BYPASS_FREE)
        hook.datum = hooks[HOOK_DATA_FILTER];
    if (site->kind >= FIRST_CALL_HOOK)
        hook =
            (struct hook_call){hook.address, .guard = hooks[HOOK_GUARD_ANY], true, site->datum, site->bypass};
    else if (site->in_application)
        hook.guard = hooks[site->kind == HOOK_FREE ? HOOK_GUARD_WITHOUT_RESULT : HOOK_GUARD_WITH_RESULT];
    hook.is_jemallocs = site->is_jemallocs;
    if (site->kind == HOOK_MALLCTL) {
        plan->mallctl = site->symbol.address;
        plan->mallctl_datum = site->datum;
    }
    return jumps_plan(plan, modules, site->symbol, hook, error);
}

bool hook_sites_plan(const struct hook_sites *sites, struct modules *modules,
                     const uint64_t hooks[HOOK_KIND_COUNT], struct patch_plan *plan, struct error *warning,
                     struct error *error)
{
    vector_for_each(site, &sites->list) {
        struct error why;
        // Some of an unwinder's functions are empty, or only jump to another.
        if (plan_site(site, modules, hooks, plan, &why) || site->kind == HOOK_UNWIND_DATA)
            continue;
        if (site->essential && site->kind == HOOK_POOL)
            return fail(error, "its function %s cannot be patched safely: %s; name one that calls it instead",
                        site->name, why.text);
        if (site->essential)
            return fail(
                error,
                "its function %s cannot be patched safely: %s; if a debugger or uprobe is on it, remove that",
                site->name, why.text);
        error_set(warning, "%s cannot be patched safely (%s), so what it does not pass on is missed",
                  site->name, why.text);
    }
    return true;
}
