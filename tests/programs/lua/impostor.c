// Exports Lua's API over a state of a layout that nobody knows, or with -DPARTIAL only some of it.
#include "target.h"

#define STUB(name) \
    FRAME long name(void) \
    { \
        calls++; \
        return 0; \
    }

static volatile int calls;
static long state[64];

STUB(lua_getallocf)
STUB(lua_close)
STUB(lua_resume)
STUB(luaL_loadstring)
STUB(lua_pushcclosure)
STUB(lua_pcallk)
STUB(lua_getstack)
STUB(lua_gc)
#ifndef PARTIAL
STUB(lua_getinfo)
#endif

FRAME void *lua_newstate(void)
{
    calls++;
    return state;
}

FRAME void leak_natively(void)
{
    keep(malloc(4321));
}

int main(void)
{
    begin();
    keep(lua_newstate());
    leak_natively();
    return finish();
}
