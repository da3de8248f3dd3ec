// A C module for every Lua and LuaJIT, whose values own native blocks and further states.
#include "scrub.h"

#include <stdlib.h>
#include <string.h>

typedef struct lua_State lua_State;
typedef int lua_CFunction(lua_State *);
typedef void *lua_Alloc(void *, void *, size_t, size_t);
#define IN_SOME_VERSIONS __attribute__((weak))
lua_State *lua_newstate(lua_Alloc *, void *, unsigned), *luaL_newstate(void);
void lua_createtable(lua_State *, int, int), lua_pushlightuserdata(lua_State *, void *);
void lua_pushcclosure(lua_State *, lua_CFunction *, int), lua_setfield(lua_State *, int, const char *);
const char *lua_tolstring(lua_State *, int, size_t *);
int luaL_loadstring(lua_State *, const char *);
IN_SOME_VERSIONS void luaL_openlibs(lua_State *), luaL_openselectedlibs(lua_State *, int, int);
IN_SOME_VERSIONS void *lua_newuserdata(lua_State *, size_t), *lua_newuserdatauv(lua_State *, size_t, int);
IN_SOME_VERSIONS void lua_call(lua_State *, int, int), lua_callk(lua_State *, int, int, long, void *);

enum { OWNED_SIZE = 7000, LOST_SIZE = 9000, HEADER = 16 };

static int new_handle(lua_State *state)
{
    void **handle = lua_newuserdatauv ? lua_newuserdatauv(state, sizeof *handle, 1)
                                      : lua_newuserdata(state, sizeof *handle);
    *handle = calloc(1, OWNED_SIZE);
    return 1;
}

static int new_pointer(lua_State *state)
{
    lua_pushlightuserdata(state, calloc(1, OWNED_SIZE));
    return 1;
}

static void *volatile dropped;

static int lose_block(lua_State *state)
{
    (void)state;
    dropped = calloc(1, LOST_SIZE);
    dropped = NULL;
    return 0;
}

// As hosts that count bytes do, it puts a header before each block. Blocks start zeroed, so that no stale
// word leads from one state to another.
static void *allocate(void *context, void *old, size_t old_size, size_t size)
{
    (void)context;
    char *block = size ? calloc(1, size + HEADER) : NULL;
    block = block ? block + HEADER : NULL;
    if (old && block)
        memcpy(block, old, old_size < size ? old_size : size);
    if (old)
        free((char *)old - HEADER);
    return block;
}

static lua_State *run(lua_State *state, const char *code)
{
    luaL_openlibs ? luaL_openlibs(state) : luaL_openselectedlibs(state, ~0, 0);
    if (luaL_loadstring(state, code))
        abort();
    lua_callk ? lua_callk(state, 0, 0, 0, NULL) : lua_call(state, 0, 0);
    return state;
}

static int new_state(lua_State *state)
{
    lua_pushlightuserdata(state, run(luaL_newstate(), lua_tolstring(state, 1, NULL)));
    return 1;
}

// LuaJIT without GC64 refuses another allocator.
static int new_malloc_state(lua_State *state)
{
    scrub();
    lua_State *other = lua_newstate(allocate, NULL, 0);
    lua_pushlightuserdata(state, run(other ? other : luaL_newstate(), lua_tolstring(state, 1, NULL)));
    return 1;
}

int luaopen_owners(lua_State *state)
{
    static const struct {
        const char *name;
        lua_CFunction *function;
    } functions[] = {{"new_handle", new_handle},
                     {"new_pointer", new_pointer},
                     {"lose_block", lose_block},
                     {"new_state", new_state},
                     {"new_malloc_state", new_malloc_state}};
    lua_createtable(state, 0, 0);
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        lua_pushcclosure(state, functions[i].function, 0);
        lua_setfield(state, -2, functions[i].name);
    }
    return 1;
}
