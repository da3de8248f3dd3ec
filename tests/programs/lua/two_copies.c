// Runs a script in LuaJIT, and another in the copy of that library which its argument names.
#include "target.h"

#include <dlfcn.h>

static void run(void *library, const char *name)
{
    static const char script[] = "kept = ('x'):rep(100000)";
    void *state = ((void *(*)(void))dlsym(library, "luaL_newstate"))();
    ((void (*)(void *))dlsym(library, "luaL_openlibs"))(state);
    ((int (*)(void *, const char *, size_t, const char *))dlsym(library, "luaL_loadbuffer"))(
        state, script, strlen(script), name);
    ((int (*)(void *, int, int, int))dlsym(library, "lua_pcall"))(state, 0, 0, 0);
}

int main(int count, char **arguments)
{
    (void)count;
    void *first = dlopen("libluajit-5.1.so.2", RTLD_NOW), *second = dlopen(arguments[1], RTLD_NOW);
    begin();
    run(first, "@first.lua");
    run(second, "@second.lua");
    return finish();
}
