#include "attach/inject/hook_sites.h"

#include "attach/inject/pool_sites.h"
#include "share/elf/patch_plan.h"
#include "share/protocol/mapping_calls.h"
#include "share/protocol/runtimes/markers.h"
#include "share/util/text.h"

#include <stdio.h>

enum { MAX_FUNCTION_SIZE = 256 << 10 };

struct known_function {
    const char *name;
    enum hook_kind kind;
    uint64_t datum;
};

// An allocator has some of these, all with one prefix, which may be empty.
enum { ESSENTIAL_FUNCTIONS = 4 };
static const struct known_function allocator_functions[] = {
    {"malloc", HOOK_MALLOC},
    {"free", HOOK_FREE},
    {"calloc", HOOK_CALLOC},
    {"realloc", HOOK_REALLOC},
    {"reallocarray", HOOK_REALLOCARRAY},
    {"memalign", HOOK_MEMALIGN},
    {"aligned_alloc", HOOK_MEMALIGN},
    {"posix_memalign", HOOK_POSIX_MEMALIGN},
    {"valloc", HOOK_MALLOC},
    {"pvalloc", HOOK_MALLOC},
    {"cfree", HOOK_FREE},
    {"free_sized", HOOK_FREE},
    {"free_aligned_sized", HOOK_FREE},
    // jemalloc
    {"mallocx", HOOK_MALLOC},
    {"rallocx", HOOK_REALLOC},
    {"xallocx", HOOK_RESIZE_IN_PLACE},
    {"dallocx", HOOK_FREE},
    {"sdallocx", HOOK_FREE},
    // mimalloc
    {"zalloc", HOOK_MALLOC},
    {"mallocn", HOOK_CALLOC},
    {"reallocn", HOOK_REALLOCARRAY},
    {"rezalloc", HOOK_REALLOC},
    {"recalloc", HOOK_REALLOCARRAY},
    {"malloc_small", HOOK_MALLOC},
    {"zalloc_small", HOOK_MALLOC},
    {"malloc_aligned", HOOK_MALLOC},
    {"zalloc_aligned", HOOK_MALLOC},
    {"calloc_aligned", HOOK_CALLOC},
    {"realloc_aligned", HOOK_REALLOC},
    {"free_size", HOOK_FREE},
    {"free_aligned", HOOK_FREE},
    {"free_size_aligned", HOOK_FREE},
    {"strdup", HOOK_STRDUP},
    {"strndup", HOOK_STRDUP},
};

// Hooked only in a module that has an allocator. libstdc++'s and libc++'s call malloc and free.
static const struct known_function cxx_operators[] = {
    {"_Znwm", HOOK_NEW},
    {"_Znam", HOOK_NEW},
    {"_ZnwmRKSt9nothrow_t", HOOK_NEW},
    {"_ZnamRKSt9nothrow_t", HOOK_NEW},
    {"_ZnwmSt11align_val_t", HOOK_NEW},
    {"_ZnamSt11align_val_t", HOOK_NEW},
    {"_ZnwmSt11align_val_tRKSt9nothrow_t", HOOK_NEW},
    {"_ZnamSt11align_val_tRKSt9nothrow_t", HOOK_NEW},
    {"_ZdlPv", HOOK_FREE},
    {"_ZdaPv", HOOK_FREE},
    {"_ZdlPvm", HOOK_FREE},
    {"_ZdaPvm", HOOK_FREE},
    {"_ZdlPvRKSt9nothrow_t", HOOK_FREE},
    {"_ZdaPvRKSt9nothrow_t", HOOK_FREE},
    {"_ZdlPvSt11align_val_t", HOOK_FREE},
    {"_ZdaPvSt11align_val_t", HOOK_FREE},
    {"_ZdlPvmSt11align_val_t", HOOK_FREE},
    {"_ZdaPvmSt11align_val_t", HOOK_FREE},
    {"_ZdlPvSt11align_val_tRKSt9nothrow_t", HOOK_FREE},
    {"_ZdaPvSt11align_val_tRKSt9nothrow_t", HOOK_FREE},
};

static const struct known_function exec_functions[] = {
    {"execve", HOOK_EXECVE},
    {"execveat", HOOK_EXECVEAT},
    {"fexecve", HOOK_FEXECVE},
};

static const char *const usual_prefixes[] = {ALLOCATOR_PREFIXES};

// One module, with those functions of its full symbol table that might be hooked.
struct search {
    struct hook_sites *sites;
    struct function_table table;
    bool is_sampled;
};

static bool is_among(const char *name, const struct known_function *functions, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (text_ends_with(name, functions[i].name))
            return true;
    }
    return false;
}

static bool may_be_hooked(const void *pools, const char *name)
{
    if (pool_specs_mention(pools, name))
        return true;
    if (text_starts_with(name, "_Z"))
        return (name[2] == 'n' || name[2] == 'd') && is_among(name, cxx_operators, LENGTH(cxx_operators));
    return is_among(name, allocator_functions, LENGTH(allocator_functions));
}

static struct symbol find_function(const struct search *search, const char *prefix, const char *stem)
{
    AUTO_FREE char *name = must_asprintf("%s%s", prefix, stem);
    return function_table_find(&search->table, name);
}

// Lets a call which is no sample pass as cheaply as it can.
static void adapt_to_sampling(struct hook_site *site, const struct search *search)
{
    bool calls_no_other = site->essential && search->table.module->role == ROLE_LIBC;
    if (site->kind == HOOK_MALLOC) {
        site->kind = calls_no_other ? HOOK_SAMPLED_LIBC_MALLOC : HOOK_SAMPLED_MALLOC;
        site->bypass = calls_no_other ? BYPASS_MALLOC : BYPASS_NONE;
    } else if (site->kind == HOOK_CALLOC) {
        site->kind = calls_no_other ? HOOK_SAMPLED_LIBC_CALLOC : HOOK_SAMPLED_CALLOC;
        site->bypass = calls_no_other ? BYPASS_CALLOC : BYPASS_NONE;
    } else if (site->kind == HOOK_REALLOC) {
        site->kind = calls_no_other ? HOOK_SAMPLED_LIBC_REALLOC : HOOK_SAMPLED_REALLOC;
        site->bypass = calls_no_other ? BYPASS_EMPTY_REALLOC : BYPASS_NONE;
        // This module's own: dlmopen may have loaded several libcs, each with its heap.
        site->datum = find_function(search, "", "malloc").address;
    } else if (site->kind == HOOK_FREE) {
        site->bypass = BYPASS_FREE;
    }
}

static void add_site(struct search *search, const char *prefix, const struct known_function *function,
                     bool essential)
{
    struct hook_site site = {.kind = function->kind,
                             .datum = function->datum,
                             .essential = essential,
                             .in_application = search->table.module->role == ROLE_APPLICATION};
    if (site.kind == HOOK_SYSCALL)
        site.bypass = BYPASS_SYSCALL;
    if (search->is_sampled && !site.in_application)
        adapt_to_sampling(&site, search);
    site.symbol = find_function(search, prefix, function->name);
    snprintf(site.name, sizeof site.name, "%s%s", prefix, function->name);
    if (site.symbol.address)
        vector_push(&search->sites->list, site);
}

static bool add_allocator(struct search *search, const char *prefix)
{
    if (!find_function(search, prefix, "malloc").address || !find_function(search, prefix, "free").address)
        return false;
    // Only in mimalloc do names such as zalloc mean what we think, and strdup bypass malloc.
    bool is_mimalloc = text_equal(prefix, "mi_");
    for (size_t i = 0; i < LENGTH(allocator_functions); i++) {
        if (!is_mimalloc && text_equal(allocator_functions[i].name, "zalloc"))
            break;
        add_site(search, prefix, &allocator_functions[i], i < ESSENTIAL_FUNCTIONS);
    }
    return true;
}

static bool add_allocators(struct search *search)
{
    bool found = false;
    for (size_t i = 0; i < LENGTH(usual_prefixes); i++)
        found |= add_allocator(search, usual_prefixes[i]);
    vector_for_each(candidate, &search->table.listed) {
        if (text_ends_with(candidate->name, "mallocx")) {
            AUTO_FREE char *prefix =
                must_strndup(candidate->name, strlen(candidate->name) - strlen("mallocx"));
            found |= add_allocator(search, prefix);
        }
    }
    for (size_t i = 0; found && i < LENGTH(cxx_operators); i++)
        add_site(search, "", &cxx_operators[i], false);
    return found;
}

static void add_runtimes(struct search *search, uint32_t wanted)
{
    static const char *const markers[RUNTIME_KINDS] = {RUNTIME_MARKERS};
    const char *const *const names[RUNTIME_KINDS] = {RUNTIME_HOOKED_NAMES};
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        if (!(wanted >> kind & 1) ||
            !module_symbol(search->table.modules, search->table.module, markers[kind]).address)
            continue;
        for (uint64_t i = 0; names[kind][i]; i++)
            add_site(
                search, "",
                &(struct known_function){names[kind][i], HOOK_RUNTIME, kind << RUNTIME_FUNCTION_BITS | i},
                false);
    }
}

// The functions by which the library could come to harm the program.
static void add_safeguards(struct search *search)
{
    add_site(search, "", &(struct known_function){"dup2", HOOK_DUP}, true);
    add_site(search, "", &(struct known_function){"dup3", HOOK_DUP}, true);
    add_site(search, "", &(struct known_function){"mlockall", HOOK_MLOCKALL}, true);
    add_site(search, "", &(struct known_function){"prctl", HOOK_PRCTL}, true);
    add_site(search, "", &(struct known_function){"syscall", HOOK_SYSCALL}, true);
}

void hook_sites_add_module(struct hook_sites *sites, struct modules *modules, const struct module *module,
                           const struct options *options)
{
    struct search search = {sites, {modules, module}, options->sample_interval != 0};
    if (module->role == ROLE_LOADER)
        add_site(&search, "", &(struct known_function){"_dl_debug_state", HOOK_LOADER}, true);
    if (module->role == ROLE_LIBC)
        add_safeguards(&search);
    if (module->role == ROLE_LOADER || module->role == ROLE_OURS)
        return;
    // Even where it is not hooked, an attach's search for a safe point must know of an allocator.
    bool seeks_allocator = options->track & TRACK_HEAP || !options->command;
    if (module->role != ROLE_LIBC && (seeks_allocator || options->pools.settings.count))
        function_table_read(&search.table, may_be_hooked, &options->pools);
    size_t earlier = sites->list.count;
    if (seeks_allocator && add_allocators(&search) && module->role == ROLE_APPLICATION)
        sites->allocator_in_application = true;
    if (!(options->track & TRACK_HEAP))
        sites->list.count = earlier;
    add_runtimes(&search, options->runtimes);
    pools_add_sites(&options->pools, sites, &search.table);
    function_table_deinit(&search.table);
}

void hook_sites_init(struct hook_sites *sites, struct modules *modules, const struct options *options,
                     bool with_exec)
{
    struct search in_libc = {sites, {modules, modules->libc}};
    *sites = (struct hook_sites){0};
    vector_for_each(module, &modules->list)
        hook_sites_add_module(sites, modules, module, options);
    for (size_t i = 0; with_exec && i < LENGTH(exec_functions); i++)
        add_site(&in_libc, "", &exec_functions[i], false);
    for (size_t i = 0; i < MAPPING_CALLS; i++) {
        if (mapping_call_is_wanted(i, options->track))
            add_site(&in_libc, "", &(struct known_function){mapping_call_names[i], HOOK_MAPPING, i}, false);
    }
    if (options->find_leaks)
        add_site(&in_libc, "", &(struct known_function){"_exit", HOOK_EXIT}, false);
}

void hook_sites_deinit(struct hook_sites *sites)
{
    vector_deinit(&sites->list);
}

static uint64_t bypass_datum(const struct hook_site *site, const uint64_t *hooks)
{
    if (site->bypass == BYPASS_MALLOC || site->bypass == BYPASS_CALLOC)
        return hooks[HOOK_DATA_THREADS];
    return site->bypass == BYPASS_FREE ? hooks[HOOK_DATA_FILTER] : site->datum;
}

static bool plan_site(const struct hook_site *site, struct modules *modules, const uint64_t *hooks,
                      struct patch_plan *plan, struct error *error)
{
    size_t size = MINIMUM(site->symbol.size, MAX_FUNCTION_SIZE);
    AUTO_FREE uint8_t *bytes = must_calloc(size + FUNCTION_CODE_SLACK, 1);
    if (!modules_read(modules, site->symbol.address, bytes, size))
        return fail(error, "its code cannot be read");
    // Stays zero, which is no padding, at the very end of a mapping.
    modules_read(modules, site->symbol.address + size, bytes + size, FUNCTION_CODE_SLACK);
    struct function_code function = {site->symbol.address, size, bytes};
    struct hook_call hook = {hooks[site->kind], site->kind == HOOK_EXECVEAT ? 5 : 4,
                             .datum = bypass_datum(site, hooks), site->bypass};
    if (site->kind >= FIRST_CALL_HOOK)
        hook =
            (struct hook_call){hook.address, .guard = hooks[HOOK_GUARD_ANY], true, site->datum, site->bypass};
    else if (site->in_application)
        hook.guard = hooks[site->kind == HOOK_FREE ? HOOK_GUARD_WITHOUT_RESULT : HOOK_GUARD_WITH_RESULT];
    return plan_add(plan, &modules->map, &function, hook, error);
}

bool hook_sites_plan(const struct hook_sites *sites, struct modules *modules,
                     const uint64_t hooks[HOOK_KIND_COUNT], struct patch_plan *plan, struct error *warning,
                     struct error *error)
{
    vector_for_each(site, &sites->list) {
        struct error why;
        if (plan_site(site, modules, hooks, plan, &why))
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
