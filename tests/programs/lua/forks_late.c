// Loads LuaJIT and then an allocator, each of which gets a patch plan of its own, and then forks a child
// that runs a script.
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int run_script(void *lua)
{
    void *(*new_state)(void) = dlsym(lua, "luaL_newstate");
    int (*load)(void *, const char *, size_t, const char *) = dlsym(lua, "luaL_loadbuffer");
    int (*call)(void *, int, int, int) = dlsym(lua, "lua_pcall");
    static const char script[] = "kept = {} for i = 1, 100000 do kept[i] = i end";
    void *state = new_state();
    return load(state, script, sizeof script - 1, "@child.lua") || call(state, 0, 0, 0);
}

int main(int count, char **arguments)
{
    void *lua = dlopen("libluajit-5.1.so.2", RTLD_NOW);
    if (count != 2 || !lua || !dlopen(arguments[1], RTLD_NOW))
        return 1;
    puts("ready");
    fflush(stdout);
    int status = 1;
    pid_t child = fork();
    if (child == 0)
        _exit(run_script(lua));
    return waitpid(child, &status, 0) != child || status != 0;
}
