#include "reader/analysis/stacks/sites.h"

#include "reader/analysis/patterns.h"
#include "reader/analysis/stacks/origin.h"
#include "share/util/text.h"

static const char *const wrapper_modules[] = {
    "libc.so*",     "libc-2.*",      "ld-linux*",        "ld-2.*",       "libpthread[.-]*",
    "libdl[.-]*",   "libstdc++.so*", "libc++*.so*",      "libjemalloc*", "libtcmalloc*",
    "libmimalloc*", "libstd-*.so",   "libmemattach.so*", NULL,
};

// The standard libraries of C++ and Rust are recognised by path, since their inlined functions may have only
// short names.
static const char *const wrapper_folders[] = {"/include/c++/", "/library/alloc/", "/library/core/",
                                              "/library/std/", "/hashbrown-",     NULL};

static const char *const wrapper_prefixes[] = {
    "operator new", "operator delete", "std::",       "__gnu_cxx::", "alloc::", "<alloc::", "<std::",
    "core::",       "<core::",         "hashbrown::", "__rust",      "__rdl_",  "__rg_",    "_PyMem_",
    "PyMem_",       "g_slice_",        "CRYPTO_",     "luaM_",       NULL,
};

static const char *const wrapper_functions[] = {
    "[xz]malloc*",
    "[xz]calloc*",
    "[xz]realloc*",
    "[xz]strdup",
    "xstrndup",
    "xmemdup",
    "xzalloc",
    "xasprintf",
    "xvasprintf",
    "ztry*alloc*",
    "sds*",
    "_sds*",
    "g_malloc*",
    "g_try_malloc*",
    "g_realloc*",
    "g_strdup*",
    "g_strndup",
    "g_memdup*",
    "PyObject_[MC]alloc",
    "PyObject_Realloc",
    "_PyObject_[MC]alloc",
    "_PyObject_Realloc",
    "ruby_x*alloc*",
    "objspace_x*alloc*",
    "sqlite3*[Mm]alloc*",
    "sqlite3*[Rr]ealloc*",
    "ngx_alloc",
    "ngx_calloc",
    "ngx_memalign",
    "l_alloc",
    "os::*alloc",
    "palloc*",
    "repalloc*",
    "pstrdup",
    "pnstrdup",
    "psprintf",
    "MemoryContextAlloc*",
    "MemoryContextStrdup",
    "AllocSetAlloc*",
    "ngx_p*alloc",
    "ngx_pstrdup",
    "apr_p*alloc",
    "apr_pstr*",
    "apr_pmemdup",
    NULL,
};

// These may be a program's own functions, so they count as wrappers only if several lines call them.
static const char *const possible_wrappers[] = {"*[Mm]alloc", "*[Cc]alloc", "*[Rr]ealloc", "*zalloc",
                                                "*[Ss]trdup", "*strndup",   "*memalign",   NULL};

enum function_class { UNCLASSIFIED, OWN_CODE, MAYBE_WRAPPER, WRAPPER };

static bool matches_any(const char *text, const char *const *patterns)
{
    while (*patterns && !wildcards_match(*patterns, text, 0))
        patterns++;
    return *patterns != NULL;
}

static bool contains_any(const char *text, const char *const *parts, bool at_start)
{
    while (*parts && !(at_start ? text_starts_with(text, *parts) : strstr(text, *parts) != NULL))
        parts++;
    return *parts != NULL;
}

static enum function_class classify_function(const char *function)
{
    AUTO_FREE char *name = must_strndup(function, strcspn(function, "("));
    if (contains_any(function, wrapper_prefixes, true) || matches_any(name, wrapper_functions))
        return WRAPPER;
    return matches_any(name, possible_wrappers) ? MAYBE_WRAPPER : OWN_CODE;
}

// The class of each function, indexed by the string id of its name.
struct classifier {
    const struct profile *profile;
    uint8_t *classes;
    uint32_t *first_callers; // a location + 1
};

static enum function_class class_of(struct classifier *classifier, uint32_t location)
{
    uint32_t function = classifier->profile->locations.items[location].function;
    if (classifier->classes[function] == UNCLASSIFIED)
        classifier->classes[function] = classify_function(profile_text(classifier->profile, function));
    return classifier->classes[function];
}

static void note_call(struct classifier *classifier, uint32_t caller, uint32_t callee)
{
    if (class_of(classifier, callee) != MAYBE_WRAPPER)
        return;
    uint32_t function = classifier->profile->locations.items[callee].function;
    if (classifier->first_callers[function] && classifier->first_callers[function] != caller + 1)
        classifier->classes[function] = WRAPPER;
    classifier->first_callers[function] = caller + 1;
}

static void find_shared_wrappers(struct classifier *classifier)
{
    const struct profile *profile = classifier->profile;
    AUTO_FREE bool *may_be_wrapper = must_calloc(profile->frames.count, sizeof(bool));
    vector_for_each(frame, &profile->frames) {
        const uint32_t *locations = profile_frame_locations(profile, frame);
        may_be_wrapper[frame - profile->frames.items] = class_of(classifier, locations[0]) == MAYBE_WRAPPER;
        for (uint32_t i = 1; i < frame->location_count; i++)
            note_call(classifier, locations[i - 1], locations[i]);
    }
    vector_for_each(stack, &profile->stacks) {
        if (!may_be_wrapper[stack->frame])
            continue;
        const struct frame *caller = &profile->frames.items[profile->stacks.items[stack->parent].frame];
        note_call(classifier, profile_frame_locations(profile, caller)[caller->location_count - 1],
                  profile_frame_locations(profile, &profile->frames.items[stack->frame])[0]);
    }
}

static uint32_t find_site(struct classifier *classifier, const struct frame *frame)
{
    const struct profile *profile = classifier->profile;
    for (uint32_t i = frame->location_count; i-- > 0;) {
        uint32_t id = profile_frame_locations(profile, frame)[i];
        if (class_of(classifier, id) != WRAPPER &&
            !contains_any(profile_text(profile, profile->locations.items[id].file), wrapper_folders, false))
            return id;
    }
    return ID_NONE;
}

static void find_best_origins(struct sites *sites)
{
    const struct profile *profile = sites->profile;
    uint8_t *best = sites->best_origin_of_stack = must_calloc(profile->stacks.count, 1);
    sites->stack_count = profile->stacks.count;
    for (size_t id = STACK_EMPTY + 1; id < sites->stack_count; id++) {
        const struct stack *stack = &profile->stacks.items[id];
        uint8_t own =
            sites->site_of_frame[stack->frame] == ID_NONE ? 0 : sites->origin_of_frame[stack->frame];
        best[id] = MAXIMUM(best[stack->parent], own);
    }
}

struct sites sites_find(const struct profile *profile)
{
    AUTO_FREE uint8_t *classes = must_calloc(profile->strings.strings.count, 1);
    AUTO_FREE uint32_t *first_callers = must_calloc(profile->strings.strings.count, sizeof(uint32_t));
    struct classifier classifier = {profile, classes, first_callers};
    AUTO_FREE bool *is_wrapper_module = must_calloc(profile->modules.count, sizeof(bool));
    AUTO_FREE uint8_t *module_origins = must_calloc(profile->modules.count, 1);
    for (size_t i = 0; i < profile->modules.count; i++) {
        const char *path = profile_text(profile, profile->modules.items[i].path);
        is_wrapper_module[i] = matches_any(path_file_name(path), wrapper_modules);
        module_origins[i] = origin_of_module(path);
    }
    find_shared_wrappers(&classifier);
    struct sites sites = {profile, must_calloc(profile->frames.count, sizeof(uint32_t)),
                          must_calloc(profile->frames.count, 1)};
    for (size_t i = 0; i < profile->frames.count; i++) {
        const struct frame *frame = &profile->frames.items[i];
        sites.site_of_frame[i] = i < PREDEFINED_FRAMES || is_wrapper_module[frame->module] ||
                                         frame->kind == FRAME_GROUP || frame->kind == FRAME_SCRIPT
                                     ? ID_NONE
                                     : find_site(&classifier, frame);
        if (frame->kind == FRAME_SCRIPT)
            sites.origin_of_frame[i] = origin_of_script(
                profile, &profile->locations.items[*profile_frame_locations(profile, frame)]);
        else
            sites.origin_of_frame[i] = module_origins[frame->module];
    }
    find_best_origins(&sites);
    return sites;
}

void sites_deinit(struct sites *sites)
{
    free(sites->site_of_frame);
    free(sites->origin_of_frame);
    free(sites->best_origin_of_stack);
}

// Returns the innermost line of the best origin, or the first whose origin is `enough`. ID_NONE means that
// the stack is not a script's.
static uint32_t find_script_line(const struct sites *sites, uint32_t stack, enum origin enough)
{
    const struct profile *profile = sites->profile;
    const struct stack *stacks = profile->stacks.items;
    uint32_t internal = ID_NONE, best = ID_NONE;
    enum origin best_origin = ORIGIN_LOADER;
    for (uint32_t at = stack; profile->has_scripts && at != STACK_EMPTY; at = stacks[at].parent) {
        const struct frame *frame = &profile->frames.items[stacks[at].frame];
        uint32_t location = *profile_frame_locations(profile, frame);
        enum origin origin = sites->origin_of_frame[stacks[at].frame];
        if (frame->kind != FRAME_SCRIPT)
            continue;
        if (!profile->locations.items[location].line) {
            if (text_equal(profile_text(profile, profile->locations.items[location].name), "INTERNAL"))
                internal = location;
        } else if (origin >= enough) {
            return location;
        } else if (best == ID_NONE || origin > best_origin) {
            best = location;
            best_origin = origin;
        }
    }
    // A VM's own allocations are not charged to the native code that started it.
    return best != ID_NONE ? best : internal;
}

// Returns the innermost line of the best origin, or the first whose origin is `enough`. A library's block is
// charged to a call only if that has a line to show.
static uint32_t find_native_line(const struct sites *sites, uint32_t stack, enum origin enough)
{
    const struct profile *profile = sites->profile;
    const struct stack *stacks = profile->stacks.items;
    uint32_t best = ID_NONE;
    enum origin best_origin = ORIGIN_LOADER;
    for (uint32_t at = stack; at != STACK_EMPTY && (best == ID_NONE || best_origin < enough);
         at = stacks[at].parent) {
        uint32_t site = sites->site_of_frame[stacks[at].frame];
        enum origin origin = sites->origin_of_frame[stacks[at].frame];
        if (site == ID_NONE || (best != ID_NONE && origin <= best_origin))
            continue;
        best = best == ID_NONE || profile->locations.items[site].line ? site : best;
        best_origin = origin;
        if (at < sites->stack_count && sites->best_origin_of_stack[at] == origin)
            break;
    }
    const struct frame *innermost = &profile->frames.items[stacks[stack].frame];
    return best != ID_NONE ? best
                           : profile_frame_locations(profile, innermost)[innermost->location_count - 1];
}

static uint32_t find_line(const struct sites *sites, uint32_t stack, enum origin enough)
{
    uint32_t line = find_script_line(sites, stack, enough);
    return line != ID_NONE ? line : find_native_line(sites, stack, enough);
}

uint32_t sites_of_stack(const struct sites *sites, uint32_t stack)
{
    return find_line(sites, stack, ORIGIN_OWN);
}

uint32_t sites_innermost_line(const struct sites *sites, uint32_t stack)
{
    return find_line(sites, stack, ORIGIN_LOADER);
}
