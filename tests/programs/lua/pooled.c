// Has a state of LuaJIT whose objects lie in a pool of its own, and before that only a closed one. With
// an argument, it also has an ordinary state.
#include "target.h"

void *lua_newstate(void *(*)(void *, void *, size_t, size_t), void *), *luaL_newstate(void);
void lua_close(void *);

static void *allocate(void *context, void *old, size_t old_size, size_t size)
{
    static _Alignas(16) char pool[1 << 20];
    static size_t used;
    (void)context;
    char *block = size ? pool + used : NULL;
    used += (size + 15) / 16 * 16;
    return old && block ? memcpy(block, old, old_size < size ? old_size : size) : block;
}

int main(int argc, char **argv)
{
    (void)argv;
    if (argc > 1)
        keep(luaL_newstate());
    keep(malloc(1)); // a snapshot needs a heap
    lua_close(luaL_newstate());
    begin();
    CHECK(lua_newstate(allocate, NULL));
    return finish();
}
