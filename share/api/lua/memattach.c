// This Lua module makes libmemattach available to scripts. See memattach-lua(7).
#include "share/include/memattach.h"

// One file serves LuaJIT and every Lua from 5.1 on, since these functions have never changed.
typedef struct lua_State lua_State;
typedef int lua_CFunction(lua_State *state);
const char *luaL_checklstring(lua_State *state, int argument, size_t *size);
int luaL_argerror(lua_State *state, int argument, const char *message);
void lua_createtable(lua_State *state, int array_size, int hash_size);
void lua_pushboolean(lua_State *state, int value);
void lua_pushcclosure(lua_State *state, lua_CFunction *function, int upvalues);
void lua_pushinteger(lua_State *state, ptrdiff_t value);
void lua_pushnil(lua_State *state);
void lua_pushstring(lua_State *state, const char *text);
void lua_setfield(lua_State *state, int index, const char *key);

__attribute__((visibility("default"))) lua_CFunction luaopen_memattach;

static const char *text_argument(lua_State *state)
{
    size_t size;
    const char *text = luaL_checklstring(state, 1, &size);
    if (__builtin_strlen(text) != size)
        luaL_argerror(state, 1, "contains a zero byte");
    return text;
}

static int push_result(lua_State *state, int result)
{
    if (result == MEMATTACH_OK) {
        lua_pushboolean(state, 1);
        return 1;
    }
    lua_pushnil(state);
    lua_pushstring(state, memattach_error());
    lua_pushinteger(state, result);
    return 3;
}

static int start(lua_State *state)
{
    return push_result(state, memattach_start(text_argument(state)));
}

static int stop(lua_State *state)
{
    return push_result(state, memattach_stop());
}

// The parentheses select the library's functions instead of the macros. The library keeps its pause count
// even if Lua unloads this module.
static int mark(lua_State *state)
{
    (memattach_mark)(text_argument(state));
    return 0;
}

static int pause_recording(lua_State *state)
{
    (void)state;
    (memattach_pause)();
    return 0;
}

static int resume_recording(lua_State *state)
{
    (void)state;
    (memattach_resume)();
    return 0;
}

int luaopen_memattach(lua_State *state)
{
    static const struct {
        const char *name;
        lua_CFunction *function;
    } functions[] = {{"start", start},
                     {"stop", stop},
                     {"mark", mark},
                     {"pause", pause_recording},
                     {"resume", resume_recording}};
    lua_createtable(state, 0, sizeof functions / sizeof *functions);
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        lua_pushcclosure(state, functions[i].function, 0);
        lua_setfield(state, -2, functions[i].name);
    }
    return 1;
}
