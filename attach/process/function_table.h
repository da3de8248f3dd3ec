// Finds a module's functions by name: among its exports, and in the full symbol table of its file, its
// separate debug file or its MiniDebugInfo.
#pragma once

#include "attach/process/modules.h"

enum { FUNCTION_NAME_SIZE = 128 };

struct named_function {
    char name[FUNCTION_NAME_SIZE];
    struct symbol symbol;
};

// Until function_table_read is called, the table knows only the exports. The owner frees `listed`.
struct function_table {
    struct modules *modules;
    const struct module *module;
    VECTOR(struct named_function) listed; // several may have the same name
};

typedef bool name_filter(const void *context, const char *name);

// Lists the wanted functions of the full symbol table.
void function_table_read(struct function_table *table, name_filter *is_wanted, const void *context);

// The result has the address 0 if there is no such function.
struct symbol function_table_find(const struct function_table *table, const char *name);
