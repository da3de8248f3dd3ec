#include "reader/analysis/sites.h"

#include "share/util/text.h"

#include <fnmatch.h>

static const char *const wrapper_modules[] = {
    "libc.so*",     "libc-2.*",      "ld-linux*",        "ld-2.*",       "libpthread[.-]*",
    "libdl[.-]*",   "libstdc++.so*", "libc++*.so*",      "libjemalloc*", "libtcmalloc*",
    "libmimalloc*", "libstd-*.so",   "libmemattach.so*", NULL,
};

// The standard libraries of C++ and Rust, whose inlined functions may have only short names.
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

// These may as well be a program's own functions, so they count only when called from several lines.
static const char *const suspect_functions[] = {"*[Mm]alloc", "*[Cc]alloc", "*[Rr]ealloc", "*zalloc",
                                                "*[Ss]trdup", "*strndup",   "*memalign",   NULL};

enum verdict { UNJUDGED, OWN_CODE, SUSPECT, WRAPPER };

static bool matches_any(const char *text, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, text, 0) != 0)
        patterns++;
    return *patterns != NULL;
}

static bool contains_any(const char *text, const char *const *parts, bool at_start)
{
    while (*parts && !(at_start ? text_starts_with(text, *parts) : strstr(text, *parts) != NULL))
        parts++;
    return *parts != NULL;
}

static enum verdict judge_function(const char *function)
{
    AUTO_FREE char *name = must_strndup(function, strcspn(function, "("));
    if (contains_any(function, wrapper_prefixes, true) || matches_any(name, wrapper_functions))
        return WRAPPER;
    return matches_any(name, suspect_functions) ? SUSPECT : OWN_CODE;
}

// Verdicts on functions, by string id.
struct judgement {
    const struct profile *profile;
    uint8_t *verdicts;
    uint32_t *first_callers; // a location + 1
};

static enum verdict verdict_on(struct judgement *judgement, uint32_t location)
{
    uint32_t function = judgement->profile->locations.items[location].function;
    if (judgement->verdicts[function] == UNJUDGED)
        judgement->verdicts[function] = judge_function(profile_text(judgement->profile, function));
    return judgement->verdicts[function];
}

static void note_call(struct judgement *judgement, uint32_t caller, uint32_t callee)
{
    if (verdict_on(judgement, callee) != SUSPECT)
        return;
    uint32_t function = judgement->profile->locations.items[callee].function;
    if (judgement->first_callers[function] && judgement->first_callers[function] != caller + 1)
        judgement->verdicts[function] = WRAPPER;
    judgement->first_callers[function] = caller + 1;
}

static void convict_suspects(struct judgement *judgement)
{
    const struct profile *profile = judgement->profile;
    AUTO_FREE bool *starts_with_suspect = must_calloc(profile->frames.count, sizeof(bool));
    vector_for_each(frame, &profile->frames) {
        const uint32_t *locations = profile_frame_locations(profile, frame);
        starts_with_suspect[frame - profile->frames.items] = verdict_on(judgement, locations[0]) == SUSPECT;
        for (uint32_t i = 1; i < frame->location_count; i++)
            note_call(judgement, locations[i - 1], locations[i]);
    }
    vector_for_each(stack, &profile->stacks) {
        if (!starts_with_suspect[stack->frame])
            continue;
        const struct frame *caller = &profile->frames.items[profile->stacks.items[stack->parent].frame];
        note_call(judgement, profile_frame_locations(profile, caller)[caller->location_count - 1],
                  profile_frame_locations(profile, &profile->frames.items[stack->frame])[0]);
    }
}

static uint32_t find_site(struct judgement *judgement, const struct frame *frame)
{
    const struct profile *profile = judgement->profile;
    for (uint32_t i = frame->location_count; i-- > 0;) {
        uint32_t id = profile_frame_locations(profile, frame)[i];
        if (verdict_on(judgement, id) != WRAPPER &&
            !contains_any(profile_text(profile, profile->locations.items[id].file), wrapper_folders, false))
            return id;
    }
    return ID_NONE;
}

void sites_init(struct sites *sites, const struct profile *profile)
{
    size_t string_count = profile->strings.strings.count;
    struct judgement judgement = {profile, must_calloc(string_count, 1),
                                  must_calloc(string_count, sizeof(uint32_t))};
    AUTO_FREE bool *is_wrapper_module = must_calloc(profile->modules.count, sizeof(bool));
    for (size_t i = 0; i < profile->modules.count; i++)
        is_wrapper_module[i] = matches_any(
            path_file_name(profile_text(profile, profile->modules.items[i].path)), wrapper_modules);
    convict_suspects(&judgement);
    *sites = (struct sites){profile, must_calloc(profile->frames.count, sizeof(uint32_t))};
    for (size_t i = 0; i < profile->frames.count; i++) {
        const struct frame *frame = &profile->frames.items[i];
        sites->site_of_frame[i] = i < PREDEFINED_FRAMES || is_wrapper_module[frame->module] ||
                                          frame->kind == FRAME_GROUP || frame->kind == FRAME_SCRIPT
                                      ? ID_NONE
                                      : find_site(&judgement, frame);
    }
    free(judgement.verdicts);
    free(judgement.first_callers);
}

void sites_deinit(struct sites *sites)
{
    free(sites->site_of_frame);
}

uint32_t sites_of_stack(const struct sites *sites, uint32_t stack)
{
    const struct profile *profile = sites->profile;
    const struct stack *stacks = profile->stacks.items;
    uint32_t internal = ID_NONE;
    for (uint32_t at = stack; profile->has_scripts && at != STACK_EMPTY; at = stacks[at].parent) {
        const struct frame *frame = &profile->frames.items[stacks[at].frame];
        uint32_t location = *profile_frame_locations(profile, frame);
        if (frame->kind != FRAME_SCRIPT)
            continue;
        if (profile->locations.items[location].line)
            return location;
        if (text_equal(profile_text(profile, profile->locations.items[location].name), "INTERNAL"))
            internal = location;
    }
    // What a VM takes for itself is not the doing of whoever started it.
    if (internal != ID_NONE)
        return internal;
    for (uint32_t at = stack; at != STACK_EMPTY; at = stacks[at].parent) {
        if (sites->site_of_frame[stacks[at].frame] != ID_NONE)
            return sites->site_of_frame[stacks[at].frame];
    }
    const struct frame *innermost = &profile->frames.items[stacks[stack].frame];
    return profile_frame_locations(profile, innermost)[innermost->location_count - 1];
}
