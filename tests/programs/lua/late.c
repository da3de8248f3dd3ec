// Loads LuaJIT only once it is being recorded, unloads it, and loads it again.
#include "target.h"

#include <dlfcn.h>

static void *run(const char *script, int unload)
{
    void *library = dlopen("libluajit-5.1.so.2", RTLD_NOW);
    void *state = ((void *(*)(void))dlsym(library, "luaL_newstate"))();
    ((void (*)(void *))dlsym(library, "luaL_openlibs"))(state);
    ((int (*)(void *, const char *, size_t, const char *))dlsym(library, "luaL_loadbuffer"))(
        state, script, strlen(script), "@late.lua");
    ((int (*)(void *, int, int, int))dlsym(library, "lua_pcall"))(state, 0, 0, 0);
    ((void *(*)(void *, size_t))dlsym(library, "lua_newuserdata"))(state, 50000);
    if (unload) {
        ((void (*)(void *))dlsym(library, "lua_close"))(state);
        dlclose(library);
    }
    return state;
}

int main(void)
{
    begin();
    run("dropped = ('x'):rep(100000)", 1);
    run("\nkept = ('x'):rep(100000)", 0);
    return finish();
}
