// A hook site is a function of the program that is to get a hook.
#pragma once

#include "attach/process/function_table.h"
#include "share/protocol/library.h"

struct hook_site {
    char name[FUNCTION_NAME_SIZE];
    enum hook_kind kind;
    bool essential; // without it the totals would mean nothing, or the program could come to harm
    bool in_application; // its callers may have been compiled together with it
    bool is_jemallocs;
    struct symbol symbol;
    uint64_t datum; // used by a hook that takes a struct call, and by BYPASS_EMPTY_REALLOC
    enum bypass bypass;
};

struct hook_sites {
    VECTOR(struct hook_site) list;
    // This is set if an allocator is linked into application code. No address then tells whether a thread is
    // inside the allocator.
    bool allocator_in_application;
    // This tells for each pool function whether the compiler has made a clone of it with other arguments.
    bool has_clone[MAX_COUNTED_HOOKS];
};
