// Names the C++ functions in anonymous namespaces, for which gcc writes no mangled name. Where such a
// function is inlined, no symbol names it either.
#pragma once

#include <elfutils/libdw.h>

// Returns the name with its namespaces and classes, or NULL for any other function. The caller frees it.
char *scopes_qualified_name(Dwarf_Die *function);
