// How memattach and the library recognise this runtime, and which of its functions they patch.
#pragma once

// A module that exports this symbol holds the runtime.
#define LUA_MARKER "lua_getallocf"

// Exported functions, each as X(name). The runtime's hook gets the position in this list.
#define LUA_HOOKED(X) \
    X(lua_newstate) \
    X(luaL_newstate) \
    X(lua_close) \
    X(lua_getallocf) \
    X(lua_setallocf) \
    X(luaJIT_setmode) X(lua_call) X(lua_callk) X(lua_pcall) X(lua_pcallk) X(lua_cpcall) X(lua_resume)

// Ends the name of a frame that runs as compiled code. Its line is where that trace starts.
#define LUA_TRACE_MARK " [trace]"
