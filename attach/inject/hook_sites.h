// Which of a program's functions get which hook, and the patch plan for them.
#pragma once

#include "attach/options/options.h"
#include "attach/process/function_table.h"
#include "share/elf/thunk.h"

struct hook_site {
    char name[FUNCTION_NAME_SIZE];
    enum hook_kind kind;
    bool essential; // without it the totals would mean nothing, or the program could come to harm
    bool in_application; // so its callers may have been compiled with it
    struct symbol symbol;
    uint64_t datum; // for a hook that takes a struct call, or BYPASS_EMPTY_REALLOC
    enum bypass bypass;
};

struct hook_sites {
    VECTOR(struct hook_site) list;
    // An allocator is linked into application code, so no address tells whether a thread is inside it.
    bool allocator_in_application;
    // For each of the pools' functions, whether the compiler has made a copy with other arguments.
    bool has_clone[MAX_COUNTED_HOOKS];
};

void hook_sites_init(struct hook_sites *sites, struct modules *modules, const struct options *options,
                     bool with_exec);
void hook_sites_deinit(struct hook_sites *sites);

// For one module alone. `sites` may start zeroed.
void hook_sites_add_module(struct hook_sites *sites, struct modules *modules, const struct module *module,
                           const struct options *options);

// Adds them to `plan`. Fails if an essential one cannot be patched. Any other such is named in
// `warning`, whose text is otherwise left alone.
bool hook_sites_plan(const struct hook_sites *sites, struct modules *modules,
                     const uint64_t hooks[HOOK_KIND_COUNT], struct patch_plan *plan, struct error *warning,
                     struct error *error);
