#include "preload/runtimes/lua/vm.h"

#include <string.h>
#include <sys/auxv.h>

struct lua_vm lua_vm;

void lua_vm_include_code(uintptr_t code)
{
    if (!lua_is_in_module(code))
        return;
    lua_vm.code_start = MINIMUM(lua_vm.code_start, code);
    lua_vm.code_end = MAXIMUM(lua_vm.code_end, code + 1);
}

static struct symbol find(const struct exports *module, const char *name)
{
    struct symbol symbol = exports_find(module, name);
    lua_vm_include_code(symbol.address);
    lua_vm_include_code(symbol.address + symbol.size - 1);
    return symbol;
}

static bool is_named_lua(void)
{
    const char *name = (const char *)getauxval(AT_EXECFN);
    for (const char *slash; name && (slash = strchr(name, '/'));)
        name = slash + 1;
    return name && strncmp(name, "lua", 3) == 0;
}

// A host that has Lua linked in keeps its own frames in reports.
static void include_module_if_all_lua(const struct exports *module)
{
    bool is_program = getauxval(AT_PHDR) - module->image.start < MACHINE_PAGE_SIZE;
    lua_vm.is_own_program = is_program && is_named_lua();
    if (is_program ? lua_vm.is_own_program
                   : lua_vm.code_end - lua_vm.code_start > (lua_vm.module_end - lua_vm.module_start) / 2) {
        lua_vm.code_start = lua_vm.module_start;
        lua_vm.code_end = lua_vm.module_end;
    }
}

const char *lua_vm_init(const struct exports *module)
{
#define IMPORT(field, ...) \
    { \
        offsetof(struct lua_api, field), __VA_ARGS__ \
    }
    static const struct {
        size_t at;
        const char *name, *older_name;
    } imports[] = {
        IMPORT(new_state, "lua_newstate"),
        IMPORT(close, "lua_close"),
        IMPORT(get_allocator, "lua_getallocf"),
        IMPORT(load_string, "luaL_loadstring"),
        IMPORT(push_function, "lua_pushcclosure"),
        IMPORT(protected_call, "lua_pcallk", "lua_pcall"),
        IMPORT(get_stack, "lua_getstack"),
        IMPORT(get_info, "lua_getinfo"),
        IMPORT(collector, "lua_gc"),
        IMPORT(set_mode, "luaJIT_setmode"),
        IMPORT(new_default_state, "luaL_newstate"),
        IMPORT(protected_c_call, "lua_cpcall"),
        IMPORT(open_base, "luaopen_base"),
        IMPORT(open_jit, "luaopen_jit"),
        IMPORT(set_hook, "lua_sethook"),
        IMPORT(get_hook, "lua_gethook"),
        IMPORT(get_hook_mask, "lua_gethookmask"),
        IMPORT(get_hook_count, "lua_gethookcount"),
    };
    static const char *const landmarks[] = {"luaL_openlibs",   "luaopen_string", "luaopen_table",
                                            "luaopen_package", "luaopen_ffi",    "luaL_error",
                                            "lua_setmetatable"};
    lua_vm.module_start = lua_vm.code_end = module->image.code_start;
    lua_vm.module_end = lua_vm.code_start = module->image.code_end;
    lua_vm.is_luajit = find(module, "luaJIT_setmode").address || find(module, "luaopen_jit").address;
    lua_vm.resume = find(module, "lua_resume");
    lua_vm.close = find(module, "lua_close");
    for (size_t i = 0; i < LENGTH(landmarks); i++)
        find(module, landmarks[i]);
    for (size_t i = 0; i < LENGTH(imports); i++) {
        uintptr_t address = find(module, imports[i].name).address;
        if (!address && imports[i].older_name)
            address = find(module, imports[i].older_name).address;
        if (!address && (lua_vm.is_luajit || imports[i].at < offsetof(struct lua_api, set_mode)))
            return imports[i].older_name ? imports[i].older_name : imports[i].name;
        memcpy((char *)&lua_vm.api + imports[i].at, &address, sizeof address);
    }
    include_module_if_all_lua(module);
    return NULL;
}

bool lua_vm_learn_state(uintptr_t main, size_t global_size)
{
    void *data = NULL;
    uintptr_t global = lua_global_of(main), allocator = (uintptr_t)lua_vm.api.get_allocator(main, &data);
    lua_vm.main_to_global = global - main;
    lua_vm_include_code(allocator);
    for (size_t at = 0; at < global_size; at += sizeof allocator) {
        if (word_at(global + at) == allocator && word_at(global + at + sizeof allocator) == (uintptr_t)data) {
            lua_vm.allocator_at = at;
            return true;
        }
    }
    return false;
}

bool lua_vm_learn_record(uintptr_t thread)
{
    union lua_record record;
    memset(&record, 0xff, sizeof record);
    if (!lua_vm.api.get_stack(thread, 0, &record))
        return false;
    for (size_t i = 0; i < LENGTH(record.ints); i++) {
        if (record.ints[i] != -1) {
            lua_vm.frame_at = i * sizeof *record.ints;
            return true;
        }
    }
    return false;
}

bool lua_vm_run(uintptr_t main, const char *script, lua_function *probe)
{
    if (lua_vm.api.load_string(main, script) != 0)
        return false;
    lua_vm.api.push_function(main, probe, 0);
    return lua_vm.api.protected_call(main, 1, 0, 0, 0, NULL) == 0;
}
