#include "preload/runtimes/lua/vm.h"

#include <string.h>
#include <sys/auxv.h>

struct lua_vm lua_vm;

void lua_vm_include_code(uintptr_t code)
{
    if (!lua_is_in_module(code))
        return;
    struct code_range known = lua_vm.code;
    uintptr_t start = known.size ? MINIMUM(known.start, code) : code;
    lua_vm.code = (struct code_range){start, MAXIMUM(known.start + known.size, code + 1) - start};
}

static struct symbol find(const struct loaded_module *module, const char *name)
{
    struct symbol symbol = module_symbol(module, name);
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

// Reports hide the whole module only if it is all Lua. A host that has Lua linked in keeps its own frames.
static void include_module_if_all_lua(const struct loaded_module *module)
{
    bool is_program = getauxval(AT_PHDR) - module->image.start < page_size;
    lua_vm.is_own_program = is_program && is_named_lua();
    if (is_program ? lua_vm.is_own_program : lua_vm.code.size > lua_vm.module.size / 2)
        lua_vm.code = lua_vm.module;
}

const char *lua_vm_init(const struct loaded_module *module)
{
#define API(field) offsetof(struct lua_api, field)
    static const struct {
        size_t at;
        const char *name, *older_name;
    } imports[] = {
        {API(new_state), "lua_newstate"},
        {API(close), "lua_close"},
        {API(get_allocator), "lua_getallocf"},
        {API(load_string), "luaL_loadstring"},
        {API(push_function), "lua_pushcclosure"},
        {API(protected_call), "lua_pcallk", "lua_pcall"},
        {API(get_stack), "lua_getstack"},
        {API(get_info), "lua_getinfo"},
        {API(collector), "lua_gc"},
        {API(set_mode), "luaJIT_setmode"},
        {API(new_default_state), "luaL_newstate"},
        {API(protected_c_call), "lua_cpcall"},
        {API(open_base), "luaopen_base"},
        {API(open_jit), "luaopen_jit"},
        {API(set_hook), "lua_sethook"},
        {API(get_hook), "lua_gethook"},
        {API(get_hook_mask), "lua_gethookmask"},
        {API(get_hook_count), "lua_gethookcount"},
    };
    static const char *const landmarks[] = {"luaL_openlibs",   "luaopen_string", "luaopen_table",
                                            "luaopen_package", "luaopen_ffi",    "luaL_error",
                                            "lua_setmetatable"};
    lua_vm.segments = module->segments;
    lua_vm.module = code_range_of(module);
    lua_vm.code = (struct code_range){0};
    lua_vm.is_luajit = find(module, "luaJIT_setmode").address || find(module, "luaopen_jit").address;
    lua_vm.resume = find(module, "lua_resume");
    lua_vm.close = find(module, "lua_close");
    for (size_t i = 0; i < LENGTH(landmarks); i++)
        find(module, landmarks[i]);
    for (size_t i = 0; i < LENGTH(imports); i++) {
        uintptr_t address = find(module, imports[i].name).address;
        if (!address && imports[i].older_name)
            address = find(module, imports[i].older_name).address;
        if (!address && (lua_vm.is_luajit || imports[i].at < API(set_mode)))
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
