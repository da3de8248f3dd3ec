// How memattach and the library recognise this runtime, and which of its functions they patch.
#pragma once

// A module that exports this symbol holds the runtime.
#define LUA_MARKER "lua_getallocf"

// Exported functions, each as X(name). The runtime's hook gets the position in this list.
#define LUA_HOOKED(X)
