// A C module for every Lua and LuaJIT, which does for scripts what hosts and extensions do.
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct lua_State lua_State;
typedef int lua_CFunction(lua_State *);
typedef void *lua_Alloc(void *, void *, size_t, size_t);
#define IN_SOME_VERSIONS __attribute__((weak))
lua_State *luaL_newstate(void), *lua_tothread(lua_State *, int);
void lua_close(lua_State *), lua_createtable(lua_State *, int, int), lua_pushboolean(lua_State *, int);
void lua_pushcclosure(lua_State *, lua_CFunction *, int), lua_setfield(lua_State *, int, const char *);
void lua_pushnumber(lua_State *, double), lua_pushstring(lua_State *, const char *);
void lua_setallocf(lua_State *, lua_Alloc *, void *);
lua_Alloc *lua_getallocf(lua_State *, void **);
const char *lua_tolstring(lua_State *, int, size_t *);
int luaL_loadstring(lua_State *, const char *), lua_error(lua_State *);
int lua_resume(lua_State *, lua_State *, int, int *);
IN_SOME_VERSIONS void luaL_openlibs(lua_State *), luaL_openselectedlibs(lua_State *, int, int);
IN_SOME_VERSIONS int lua_pcall(lua_State *, int, int, int);
IN_SOME_VERSIONS int lua_pcallk(lua_State *, int, int, int, long, void *);

enum { MAX_THREADS = 8 };

static int call(lua_State *state, int results)
{
    return lua_pcallk ? lua_pcallk(state, 0, results, 0, 0, NULL) : lua_pcall(state, 0, results, 0);
}

void *volatile kept;

static int keep_block(lua_State *state)
{
    kept = malloc(strtoul(lua_tolstring(state, 1, NULL), NULL, 10));
    return 0;
}

static int call_back(lua_State *state)
{
    return call(state, 0) ? lua_error(state) : 0;
}

static int resume_from_c(lua_State *state)
{
    int results;
    lua_pushnumber(state, lua_resume(lua_tothread(state, 1), NULL, 0, &results));
    return 1;
}

// Runs the code in a state of its own, and returns a copy of its result.
static void *run_and_close(void *code)
{
    lua_State *state = luaL_newstate();
    if (luaL_openlibs)
        luaL_openlibs(state);
    else
        luaL_openselectedlibs(state, ~0, 0);
    if (luaL_loadstring(state, code) == 0)
        call(state, 1);
    const char *text = lua_tolstring(state, -1, NULL);
    char *result = strdup(text ? text : "");
    lua_close(state);
    free(code);
    return result;
}

static int push_and_free(lua_State *state, void *text)
{
    lua_pushstring(state, text);
    free(text);
    return 1;
}

static int in_new_state(lua_State *state)
{
    return push_and_free(state, run_and_close(strdup(lua_tolstring(state, 1, NULL))));
}

static pthread_t threads[MAX_THREADS];
static int thread_count;

static int in_new_thread(lua_State *state)
{
    pthread_create(&threads[thread_count++], NULL, run_and_close, strdup(lua_tolstring(state, 1, NULL)));
    return 0;
}

static int join_thread(lua_State *state)
{
    void *result;
    pthread_join(threads[--thread_count], &result);
    return push_and_free(state, result);
}

// Runs the function in a child, and returns the wait status.
static int in_child(lua_State *state)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(call(state, 0));
    waitpid(child, &status, 0);
    lua_pushnumber(state, status);
    return 1;
}

static int has_input(lua_State *state)
{
    lua_pushboolean(state, poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0) == 1);
    return 1;
}

// A stage that all states share, and that they read without any call that memattach could hook.
static _Atomic int stage;

static int next_stage(lua_State *state)
{
    lua_pushnumber(state, ++stage);
    return 1;
}

static int await_stage(lua_State *state)
{
    while (stage < strtol(lua_tolstring(state, 1, NULL), NULL, 10))
        poll(NULL, 0, 1);
    return 0;
}

static lua_Alloc *inner_allocator;

// Always moves a block, and wipes the old one, so that a walk at the wrong moment reads nonsense.
static void *moving_allocator(void *data, void *old, size_t old_size, size_t size)
{
    void *block = size ? inner_allocator(data, NULL, 0, size) : NULL;
    if (old && block)
        memcpy(block, old, old_size < size ? old_size : size);
    if (old && (block || !size)) {
        memset(old, 0x5a, old_size);
        inner_allocator(data, old, old_size, 0);
        kept = malloc(1);
        free(kept);
    }
    return block;
}

// Returns whether the state then says that it has our allocator.
static int replace_allocator(lua_State *state)
{
    void *data;
    inner_allocator = lua_getallocf(state, &data);
    lua_setallocf(state, moving_allocator, data);
    lua_pushboolean(state, lua_getallocf(state, NULL) == moving_allocator);
    return 1;
}

static int allocator_address(lua_State *state)
{
    lua_pushnumber(state, (double)(size_t)lua_getallocf(state, NULL));
    return 1;
}

lua_CFunction luaopen_native;

int luaopen_native(lua_State *state)
{
#define OFFER(function) (lua_pushcclosure(state, function, 0), lua_setfield(state, -2, #function))
    lua_createtable(state, 0, 0);
    OFFER(keep_block), OFFER(call_back), OFFER(resume_from_c), OFFER(in_new_state), OFFER(in_new_thread);
    OFFER(join_thread), OFFER(in_child), OFFER(has_input), OFFER(next_stage), OFFER(await_stage);
    OFFER(replace_allocator), OFFER(allocator_address);
    return 1;
}
