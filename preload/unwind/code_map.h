// The unwinder's map of the program's code: the loaded modules, and a cache of one unwind rule for each
// return address. Any thread may look up at any time, without a lock. The loader's own lock ensures that
// modules change from one thread at a time.
#pragma once

#include "preload/base/cache_entry.h"
#include "preload/unwind/registered.h"
#include "share/elf/eh_frame.h"

#include <stdatomic.h>

enum { RULE_CACHE_SIZE = 1 << 16, CODE_MAP_MAX_MODULES = 4096 };

struct code_module {
    _Atomic uintptr_t end; // stored last, with release; 0 once the module is gone
    uintptr_t start;
    struct eh_frame_tables tables;
    uint64_t identity;
    uint32_t tag;
    // The loader hook uses these two to tell which modules were loaded and unloaded.
    uint32_t last_seen;
    const void *dynamic;
    // These serve events/modules.h.
    const struct link_map *link;
    uint32_t serial;
    _Atomic uint32_t missing_load, missing_unload;
};

// A code map starts zeroed.
struct code_map {
    struct cache_entry rules[RULE_CACHE_SIZE];
    _Atomic uint32_t generation; // counts changes from 1; each invalidates remembered stacks
    _Atomic uint32_t module_count;
    _Atomic uint64_t loaded_modules; // a hash of the set of modules; changes before the generation
    uint32_t loaded_count, last_tag;
    uintptr_t coroutine_exit; // the return address of a coroutine's first function
    _Atomic bool has_rules, unloading;
    _Atomic(struct registered_functions *) registered; // NULL until the program registers unwind data
    struct code_module modules[CODE_MAP_MAX_MODULES];
    _Atomic uint32_t pins; // last, away from what the hot path reads
};

void code_map_init(struct code_map *map);

static inline bool code_map_is_full(const struct code_map *map)
{
    return map->loaded_count == CODE_MAP_MAX_MODULES;
}

// `identity` is equal for the same file at the same address. The map must not be full.
struct code_module *code_map_add(struct code_map *map, uintptr_t start, uintptr_t end,
                                 const struct eh_frame_tables *tables, uint64_t identity);
void code_map_remove(struct code_map *map, struct code_module *module);

// These two work like registered_add and registered_remove, from any thread. The first needs `registered`.
enum registered_result code_map_register(struct code_map *map, uintptr_t data, bool is_list);
void code_map_deregister(struct code_map *map, uintptr_t data);

// The loader does not say beforehand which modules it will unmap. A true return address keeps its module
// loaded, but a guessed one does not. So between these calls, lookups of guessed addresses read no module.
void code_map_begin_unloading(struct code_map *map);
void code_map_end_unloading(struct code_map *map);

// Keeps all modules loaded for a moment. Returns false, and needs no code_map_unpin, during an unloading.
bool code_map_pin(struct code_map *map);
void code_map_unpin(struct code_map *map);

unwind_rule code_map_find_rule(struct code_map *map, uintptr_t return_address, bool guessed);

// Checks only the first two ways of the cache, where most rules are.
ALWAYS_INLINE bool code_map_has_rule(struct code_map *map, uintptr_t return_address, unwind_rule *rule)
{
    return likely(cache_entry_load(&map->rules[return_address % RULE_CACHE_SIZE], rule) == return_address) ||
           cache_entry_load(&map->rules[(return_address % RULE_CACHE_SIZE) ^ 1], rule) == return_address;
}

// `guessed` says that the address was reached by a guess.
ALWAYS_INLINE unwind_rule code_map_rule(struct code_map *map, uintptr_t return_address, bool guessed)
{
    unwind_rule rule;
    return likely(code_map_has_rule(map, return_address, &rule))
               ? rule
               : code_map_find_rule(map, return_address, guessed);
}
