// What the unwinder knows of the program's code: the loaded modules, and a cache of one rule per
// return address. Any thread may look up at any time, without a lock. Changes come from one
// thread at a time, which the loader's own lock ensures.
#pragma once

#include "share/elf/eh_frame.h"
#include "share/util/compiler.h"

#include <stdatomic.h>

enum { RULE_CACHE_SIZE = 1 << 16, CODE_MAP_MAX_MODULES = 4096 };

struct cached_rule {
    // The return address ^ the rule, so that halves from two racing writers match no address.
    _Atomic uint64_t key;
    _Atomic unwind_rule rule;
};

ALWAYS_INLINE uintptr_t cached_address(struct cached_rule *cached, unwind_rule *rule)
{
    *rule = atomic_load_explicit(&cached->rule, memory_order_relaxed);
    return atomic_load_explicit(&cached->key, memory_order_relaxed) ^ *rule;
}

struct code_module {
    _Atomic uintptr_t end; // stored last, with release; 0 once the module is gone
    uintptr_t start;
    struct eh_frame_tables tables;
    uint64_t identity;
    uint32_t tag;
    // For the loader hook, to tell what came and went.
    uint32_t last_seen;
    const void *dynamic;
};

// Starts zeroed.
struct code_map {
    struct cached_rule rules[RULE_CACHE_SIZE];
    _Atomic uint32_t generation; // counts changes, from 1; a remembered stack is void after one
    _Atomic uint32_t module_count;
    _Atomic uint64_t loaded_modules; // a hash of the set of them; changes before the generation
    uint32_t last_tag;
    uintptr_t coroutine_exit; // what makecontext puts below a coroutine's first frame
    _Atomic bool has_rules, unloading;
    struct code_module modules[CODE_MAP_MAX_MODULES];
    _Atomic uint32_t doubtful_readers; // last, far from what the hot path reads
};

void code_map_init(struct code_map *map);

// `identity` is equal for the same file at the same address. NULL if the table is full.
struct code_module *code_map_add(struct code_map *map, uintptr_t start, uintptr_t end,
                                 const struct eh_frame_tables *tables, uint64_t identity);
void code_map_remove(struct code_map *map, struct code_module *module);

// The loader does not say beforehand which modules it will unmap. A true return address keeps its
// module loaded, but a guessed one does not: between these calls, those read no module.
void code_map_begin_unloading(struct code_map *map);
void code_map_end_unloading(struct code_map *map);

unwind_rule code_map_find_rule(struct code_map *map, uintptr_t return_address, bool doubtful);

// Looks only where most rules are.
ALWAYS_INLINE bool code_map_has_rule(struct code_map *map, uintptr_t return_address, unwind_rule *rule)
{
    return likely(cached_address(&map->rules[return_address % RULE_CACHE_SIZE], rule) == return_address) ||
           cached_address(&map->rules[(return_address % RULE_CACHE_SIZE) ^ 1], rule) == return_address;
}

// `doubtful` says that the address was reached by a guess.
ALWAYS_INLINE unwind_rule code_map_rule(struct code_map *map, uintptr_t return_address, bool doubtful)
{
    unwind_rule rule;
    return likely(code_map_has_rule(map, return_address, &rule))
               ? rule
               : code_map_find_rule(map, return_address, doubtful);
}
