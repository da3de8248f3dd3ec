// Gives Lua's frames their names, files and keys.
#pragma once

#include "preload/events/script_stack.h"

// These are the keys of two frames without code: the VM's own work, and a host's calls while no script runs.
enum { LUA_FRAME_INTERNAL = 1, LUA_FRAME_HOST };

struct lua_site {
    const char *chunk; // the name that lua_load was given
    uint32_t first_line, line; // where the function starts, and the current line
};

// Returns a hash of the name under which the chunk is shown.
uint64_t lua_chunk_key(const char *chunk);
uint64_t lua_site_key(uint64_t chunk_key, const struct lua_site *site);

// `name` is the name by which the caller called the function, or NULL.
void lua_describe_site(const struct lua_site *site, const char *name, bool is_trace, struct frame_text *text);
// Returns false unless this is one of the two frames without code.
bool lua_describe_label(const struct script_frame *frame, struct frame_text *text);
