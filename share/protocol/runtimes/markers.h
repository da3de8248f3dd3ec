// Lists the symbol by which each runtime is recognised, and the functions that are hooked in it. Both lists
// are in the order of enum runtime_kind.
#pragma once

#include "share/protocol/runtimes/lua.h"
#include "share/protocol/runtimes/postgres.h"
#include "share/protocol/runtimes/python.h"
#include "share/protocol/runtimes/ruby.h"

#include <stddef.h>

#define RUNTIME_MARKERS LUA_MARKER, RUBY_MARKER, PYTHON_MARKER, POSTGRES_MARKER

#define HOOKED_NAME(name) #name,
#define HOOKED_NAMES(list) ((const char *const[]){list(HOOKED_NAME) NULL})
#define RUNTIME_HOOKED_NAMES \
    HOOKED_NAMES(LUA_HOOKED), HOOKED_NAMES(RUBY_HOOKED), HOOKED_NAMES(PYTHON_HOOKED), \
        HOOKED_NAMES(POSTGRES_HOOKED)

// HOOK_RUNTIME's datum is the runtime_kind << RUNTIME_FUNCTION_BITS | the function's position in its list.
enum { RUNTIME_FUNCTION_BITS = 8 };
