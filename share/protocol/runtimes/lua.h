// Says how memattach and the tracking library recognise Lua, which of its functions are hooked, and how its
// chunks are named.
#pragma once

#include <stdbool.h>
#include <string.h>

// A module that exports this symbol holds the runtime.
#define LUA_MARKER "lua_getallocf"

// These exported functions are hooked. The runtime's hook is given a function's position in this list.
#define LUA_HOOKED(X) \
    X(lua_newstate) \
    X(luaL_newstate) \
    X(lua_close) \
    X(lua_getallocf) \
    X(lua_setallocf) \
    X(luaJIT_setmode) X(lua_call) X(lua_callk) X(lua_pcall) X(lua_pcallk) X(lua_cpcall) X(lua_resume)

// This ends the name of a frame that runs as compiled code. The frame's line is the one at which that trace
// starts.
#define LUA_TRACE_MARK " [trace]"

// Lua can be written without spaces, brackets or quotes only if it starts in one of these ways.
static inline bool lua_may_be_terse_code(const char *chunk)
{
    static const char starts[][8] = {"-", ":", "return-", "return.", "do:", "repeat:", "if-", "while-"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        size_t size = 0;
        while (starts[i][size] && starts[i][size] == chunk[size])
            size++;
        if (!starts[i][size])
            return true;
    }
    return false;
}

// A chunk without a name is named by its source text, which may hold the program's data and must not be
// shown.
static inline bool lua_is_plain_name(const char *chunk)
{
    enum { MAX_PLAIN_NAME = 80 };
    size_t size = 0;
    for (; chunk[size] && size < MAX_PLAIN_NAME; size++) {
        char c = chunk[size];
        bool is_letter = (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
        if (!is_letter && !(c >= '0' && c <= '9') && !strchr("_./:@-", c))
            return false;
    }
    return size && !chunk[size] && !lua_may_be_terse_code(chunk);
}

static inline const char *lua_file_of(const char *chunk)
{
    return *chunk == '@' || *chunk == '=' ? chunk + 1 : lua_is_plain_name(chunk) ? chunk : "[string]";
}
