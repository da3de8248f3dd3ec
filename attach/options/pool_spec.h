// Parses the specs of --pool, which say which functions make up a pool and what their arguments mean.
#pragma once

#include "attach/process/function_table.h"
#include "share/protocol/pools.h"

struct pool_function {
    char name[FUNCTION_NAME_SIZE];
    bool is_optional;
    union pool_hook hook; // its number is the function's index + 1
};

// The specs start zeroed.
struct pool_specs {
    struct pool_settings settings;
    VECTOR(struct pool_function) functions;
};

// Adds the value of one --pool option, which is spec text, @FILE, or the name of a built-in spec.
bool pool_specs_add(struct pool_specs *specs, const char *value, struct error *error);

static inline const char *pool_of(const struct pool_specs *specs, const struct pool_function *function)
{
    return specs->settings.names[function->hook.source - FIRST_POOL_SOURCE];
}
