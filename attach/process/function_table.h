// A module's functions by name: those it exports, and those in the full symbol table of its file or of
// its separate debug file.
#pragma once

#include "attach/process/modules.h"

enum { FUNCTION_NAME_SIZE = 128 };

struct named_function {
    char name[FUNCTION_NAME_SIZE];
    struct symbol symbol;
};

// Without function_table_read it knows the exports alone.
struct function_table {
    struct modules *modules;
    const struct module *module;
    VECTOR(struct named_function) listed; // several may have one name
};

typedef bool name_filter(const void *context, const char *name);

// Lists those of the full table that are wanted.
void function_table_read(struct function_table *table, name_filter *is_wanted, const void *context);
void function_table_deinit(struct function_table *table);

// Address 0 unless there is such code.
struct symbol function_table_find(const struct function_table *table, const char *name);
