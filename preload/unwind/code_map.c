#include "preload/unwind/code_map.h"

#include "preload/base/libc.h"
#include "preload/base/system.h"
#include "share/util/hash.h"

enum { CACHE_WAYS = 4, PIN_TIMEOUT_MS = 100 };

void code_map_init(struct code_map *map)
{
    map->generation = 1;
    map->coroutine_exit = libc.coroutine_exit();
}

// A rule lies at its own index or at one of the others in the same cache line.
static struct cache_entry *cache_way(struct code_map *map, uintptr_t address, unsigned way)
{
    return &map->rules[(address % RULE_CACHE_SIZE) ^ way];
}

static void forget_rules(struct code_map *map, uintptr_t start, uintptr_t end)
{
    uintptr_t first = ROUND_DOWN(start, CACHE_WAYS),
              count = MINIMUM(end - first + CACHE_WAYS, RULE_CACHE_SIZE);
    for (uintptr_t i = 0; i < count; i++) {
        unwind_rule rule;
        struct cache_entry *cached = cache_way(map, first + i, 0);
        if (cache_entry_load(cached, &rule) - start <= end - start)
            cache_entry_store(cached, 0, 0);
    }
    atomic_fetch_add_explicit(&map->generation, 1, memory_order_release);
}

// Prefers the entry that the same module had before, so that its stacks keep their hashes.
static struct code_module *vacant_module(struct code_map *map, uint64_t identity)
{
    uint32_t count = atomic_load_explicit(&map->module_count, memory_order_relaxed);
    struct code_module *vacant = NULL;
    for (struct code_module *module = map->modules; module < map->modules + count; module++) {
        if (atomic_load_explicit(&module->end, memory_order_relaxed))
            continue;
        if (module->identity == identity)
            return module;
        vacant = module;
    }
    if (!vacant) {
        vacant = &map->modules[count];
        atomic_store_explicit(&map->module_count, count + 1, memory_order_release);
    }
    vacant->tag = ++map->last_tag;
    return vacant;
}

struct code_module *code_map_add(struct code_map *map, uintptr_t start, uintptr_t end,
                                 const struct eh_frame_tables *tables, uint64_t identity)
{
    struct code_module *module = vacant_module(map, identity);
    map->loaded_count++;
    module->start = start;
    module->tables = *tables;
    module->identity = identity;
    atomic_store_explicit(&module->end, end, memory_order_release);
    map->loaded_modules ^= hash_pair(hash_pair(module->tag, 0), 0);
    // Rules for generated code at these addresses may still be cached.
    if (atomic_load(&map->has_rules))
        forget_rules(map, start, end);
    return module;
}

void code_map_remove(struct code_map *map, struct code_module *module)
{
    map->loaded_count--;
    map->loaded_modules ^= hash_pair(hash_pair(module->tag, 0), 0);
    forget_rules(map, module->start, atomic_exchange(&module->end, 0));
}

static void forget_registered_rules(void *map, uintptr_t start, uintptr_t end)
{
    forget_rules(map, start, end);
}

enum registered_result code_map_register(struct code_map *map, uintptr_t data, bool is_list)
{
    return registered_add(map->registered, data, is_list,
                          (struct registered_listener){forget_registered_rules, map});
}

void code_map_deregister(struct code_map *map, uintptr_t data)
{
    if (!map->registered)
        return;
    registered_remove(map->registered, data, (struct registered_listener){forget_registered_rules, map});
    // The data may be unmapped next, and a guess may have led another thread to it.
    WAIT_WHILE(atomic_load(&map->pins), PIN_TIMEOUT_MS);
}

void code_map_begin_unloading(struct code_map *map)
{
    // This is sequentially consistent, like code_map_pin, so that one side sees the other.
    atomic_store(&map->unloading, true);
    WAIT_WHILE(atomic_load(&map->pins), PIN_TIMEOUT_MS);
}

void code_map_end_unloading(struct code_map *map)
{
    atomic_store(&map->unloading, false);
}

static unwind_rule read_module_rule(struct code_map *map, uintptr_t pc)
{
    uint32_t count = atomic_load_explicit(&map->module_count, memory_order_acquire);
    for (struct code_module *module = map->modules; module < map->modules + count; module++) {
        uintptr_t end = atomic_load_explicit(&module->end, memory_order_acquire);
        // The second load of `end` catches an entry that was reused in between.
        if (pc < end && pc >= __atomic_load_n(&module->start, __ATOMIC_ACQUIRE) &&
            atomic_load(&module->end) == end)
            return rule_tagged(eh_frame_rule(&module->tables, pc), module->tag);
    }
    return rule_guessed();
}

static unwind_rule read_rule(struct code_map *map, uintptr_t return_address)
{
    // The lookup uses the call instruction, because a function may end with a call that never returns.
    uintptr_t pc = return_address - 1;
    if (return_address == map->coroutine_exit)
        return rule_make(RULE_OUTERMOST, 0, 0);
    unwind_rule rule = read_module_rule(map, pc);
    if (rule_kind(rule) != RULE_GUESSED || !map->registered)
        return rule;
    // Code may be generated into a module's own segment, and then keeps the module's tag.
    return registered_rule(map->registered, pc) | (rule ^ rule_guessed());
}

bool code_map_pin(struct code_map *map)
{
    atomic_fetch_add(&map->pins, 1);
    if (!atomic_load(&map->unloading))
        return true;
    code_map_unpin(map);
    return false;
}

void code_map_unpin(struct code_map *map)
{
    atomic_fetch_sub(&map->pins, 1);
}

unwind_rule code_map_find_rule(struct code_map *map, uintptr_t return_address, bool guessed)
{
    unwind_rule rule;
    struct cache_entry *victim = NULL;
    for (unsigned way = 0; way < CACHE_WAYS; way++) {
        struct cache_entry *cached = cache_way(map, return_address, way);
        uintptr_t address = cache_entry_load(cached, &rule);
        if (address == return_address)
            return rule;
        if (!address && !victim)
            victim = cached;
    }
    if (guessed && !code_map_pin(map))
        return rule_make(RULE_UNSUPPORTED, 0, 0);
    rule = read_rule(map, return_address);
    if (guessed)
        code_map_unpin(map);
    if (!victim)
        victim = cache_way(map, return_address, (machine_counter() >> 6) % CACHE_WAYS);
    if (!atomic_load_explicit(&map->has_rules, memory_order_relaxed))
        atomic_store(&map->has_rules, true);
    cache_entry_store(victim, return_address, rule);
    return rule;
}
