// Describes the program's Lua: its exported functions, and the layout learnt from a private state. Threads
// (lua_State) and global states are plain addresses here.
#pragma once

#include "preload/events/record.h"

typedef void *lua_allocator(void *data, void *old, size_t old_size, size_t size);
typedef int lua_function(uintptr_t thread);

// This is lua_Debug, as far as all versions agree on it, with room for the rest.
union lua_record {
    struct {
        int event;
        const char *name, *name_kind, *what, *source;
    };
    int32_t ints[96];
    uintptr_t words[48];
};

typedef void lua_hook(uintptr_t thread, union lua_record *record);

// A function that the module lacks is NULL. Newer versions take more arguments, which older ones ignore.
struct lua_api {
    uintptr_t (*new_state)(lua_allocator *allocator, void *data, unsigned seed);
    void (*close)(uintptr_t thread);
    lua_allocator *(*get_allocator)(uintptr_t thread, void **data);
    int (*load_string)(uintptr_t thread, const char *text);
    void (*push_function)(uintptr_t thread, lua_function *function, int upvalues);
    int (*protected_call)(uintptr_t thread, int arguments, int results, int handler, intptr_t context,
                          void *continuation);
    int (*get_stack)(uintptr_t thread, int level, union lua_record *record);
    int (*get_info)(uintptr_t thread, const char *what, union lua_record *record);
    int (*collector)(uintptr_t thread, int what, ...);
    // LuaJIT alone needs these.
    int (*set_mode)(uintptr_t thread, int index, int mode);
    uintptr_t (*new_default_state)(void);
    int (*protected_c_call)(uintptr_t thread, lua_function *function, void *data);
    lua_function *open_base, *open_jit;
    int (*set_hook)(uintptr_t thread, lua_hook *hook, int mask, int count);
    lua_hook *(*get_hook)(uintptr_t thread);
    int (*get_hook_mask)(uintptr_t thread);
    int (*get_hook_count)(uintptr_t thread);
};

struct lua_vm {
    struct lua_api api;
    struct symbol resume, close;
    struct elf_segments segments;
    struct code_range module; // all of the module's code
    struct code_range code; // the part of it that is known to be Lua's
    bool is_luajit;
    bool is_own_program; // the host is the lua or luajit command
    bool has_short_references; // LuaJIT without GC64
    size_t global_at; // in a thread
    size_t allocator_at; // in the global state
    uintptr_t main_to_global; // may wrap around
    size_t frame_at; // lua_Debug's private field
};

extern struct lua_vm lua_vm;

// Returns the name of a required function that the module lacks, or NULL. It calls nothing in the module.
const char *lua_vm_init(const struct loaded_module *module);
// Extends `lua_vm.code` to an address that is known to be Lua's.
void lua_vm_include_code(uintptr_t code);
// Learns the offsets that all versions have, once `global_at` is known. Returns false if it cannot find them.
bool lua_vm_learn_state(uintptr_t main, size_t global_size);
// Learns `frame_at`. Call it from a C function that Lua has called.
bool lua_vm_learn_record(uintptr_t thread);
// Runs a script that is given `probe` as its argument.
bool lua_vm_run(uintptr_t main, const char *script, lua_function *probe);

ALWAYS_INLINE uintptr_t lua_global_of(uintptr_t thread)
{
    uintptr_t place = thread + lua_vm.global_at;
    return lua_vm.has_short_references ? u32_at(place) : word_at(place);
}

static inline bool lua_is_in_module(uintptr_t code)
{
    return code_range_has(lua_vm.module, code);
}

// Whether the address lies among the calling thread's frames, which have just been unwound.
static inline bool is_on_native_stack(const struct unwinder *native, uintptr_t address)
{
    uintptr_t low = (uintptr_t)native->leaf->slot;
    bool is_own_stack = unwinder_is_on_own_stack(native, low);
    return address > low && address < (is_own_stack ? native->stack_high : (uintptr_t)native->frames[1].slot);
}
