// lua_states COUNT: makes that many LuaJIT states, and keeps a block in each.
#include "target.h"

void *luaL_newstate(void);
void *lua_newuserdata(void *state, size_t size);

FRAME void keep_in_state(void *state)
{
    keep(lua_newuserdata(state, 1000));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    begin();
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--)
        keep_in_state(keep(luaL_newstate()));
    return finish();
}
