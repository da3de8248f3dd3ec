// What Lua's frames are called.
#pragma once

#include "preload/runtimes/script_stack.h"

// The keys of two frames without code: the VM's own work, and a host's calls while no script runs.
enum { LUA_FRAME_INTERNAL = 1, LUA_FRAME_HOST };

struct lua_site {
    const char *chunk; // as lua_load was given it
    uint32_t first_line, line; // of the function, and in it
};

// A hash of what the chunk is shown as.
uint64_t lua_chunk_key(const char *chunk);
uint64_t lua_site_key(uint64_t chunk_key, const struct lua_site *site);

// `name` is what its caller called the function, or NULL.
void lua_describe_site(const struct lua_site *site, const char *name, bool is_trace, struct frame_text *text);
// False unless it is one of the two frames without code.
bool lua_describe_label(const struct script_frame *frame, struct frame_text *text);
