// Knows the public functions of glibc's malloc, jemalloc, mimalloc, gperftools and Google's tcmalloc, and
// which hook fits each. tests/e2e/test_allocators.py compares the tables with the allocators.
#pragma once

#include "attach/inject/hook_site.h"

// Tells whether a function of the full symbol table may be an allocator's.
bool allocators_mention(const char *name);

// Adds the functions of all allocators in the table's module. Returns false if it has none.
bool allocators_add_sites(struct hook_sites *sites, const struct function_table *table, bool is_sampled);
