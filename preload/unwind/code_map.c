#include "preload/unwind/code_map.h"

#include "preload/system.h"
#include "share/util/hash.h"

enum { CACHE_WAYS = 4 };

static void never_run(void)
{
}

void code_map_init(struct code_map *map)
{
    uintptr_t stack[16];
    ucontext_t context = {.uc_stack = {.ss_sp = stack, .ss_size = sizeof stack}};
    makecontext(&context, never_run, 0);
    map->generation = 1;
    map->coroutine_exit = guest_context_return_address(&context);
}

static void cache_store(struct cached_rule *cached, uintptr_t address, unwind_rule rule)
{
    atomic_store_explicit(&cached->rule, rule, memory_order_relaxed);
    atomic_store_explicit(&cached->key, address ^ rule, memory_order_relaxed);
}

// A rule lies at its own index or at one of the others in the same cache line.
static struct cached_rule *cache_way(struct code_map *map, uintptr_t address, unsigned way)
{
    return &map->rules[(address % RULE_CACHE_SIZE) ^ way];
}

static void forget_rules(struct code_map *map, uintptr_t start, uintptr_t end)
{
    uintptr_t first = ROUND_DOWN(start, CACHE_WAYS),
              count = MINIMUM(end - first + CACHE_WAYS, RULE_CACHE_SIZE);
    for (uintptr_t i = 0; i < count; i++) {
        unwind_rule rule;
        struct cached_rule *cached = cache_way(map, first + i, 0);
        if (cached_address(cached, &rule) - start <= end - start)
            cache_store(cached, 0, 0);
    }
    atomic_fetch_add_explicit(&map->generation, 1, memory_order_release);
}

// Prefers the entry that this very module had before, so that its stacks keep their hashes.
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
    if (!vacant && count < CODE_MAP_MAX_MODULES) {
        vacant = &map->modules[count];
        atomic_store_explicit(&map->module_count, count + 1, memory_order_release);
    }
    if (vacant)
        vacant->tag = ++map->last_tag;
    return vacant;
}

struct code_module *code_map_add(struct code_map *map, uintptr_t start, uintptr_t end,
                                 const struct eh_frame_tables *tables, uint64_t identity)
{
    struct code_module *module = vacant_module(map, identity);
    if (!module)
        return NULL;
    module->start = start;
    module->tables = *tables;
    module->identity = identity;
    atomic_store_explicit(&module->end, end, memory_order_release);
    map->loaded_modules ^= hash_pair(hash_pair(module->tag, 0), 0);
    // Generated code may have been here.
    if (atomic_load(&map->has_rules))
        forget_rules(map, start, end);
    return module;
}

void code_map_remove(struct code_map *map, struct code_module *module)
{
    map->loaded_modules ^= hash_pair(hash_pair(module->tag, 0), 0);
    forget_rules(map, module->start, atomic_exchange(&module->end, 0));
}

void code_map_begin_unloading(struct code_map *map)
{
    enum { PATIENCE_MS = 100 };
    // Sequentially consistent, as in read_rule_doubtfully: one side must see the other.
    atomic_store(&map->unloading, true);
    for (int waited = 0; atomic_load(&map->doubtful_readers) && waited < PATIENCE_MS; waited++)
        system_wait(NULL, 1);
}

void code_map_end_unloading(struct code_map *map)
{
    atomic_store(&map->unloading, false);
}

static unwind_rule read_rule(struct code_map *map, uintptr_t return_address)
{
    // The call itself: a function may end with one that never returns.
    uintptr_t pc = return_address - 1;
    if (return_address == map->coroutine_exit)
        return rule_make(RULE_OUTERMOST, 0, 0);
    uint32_t count = atomic_load_explicit(&map->module_count, memory_order_acquire);
    for (struct code_module *module = map->modules; module < map->modules + count; module++) {
        uintptr_t end = atomic_load_explicit(&module->end, memory_order_acquire);
        // The second look at `end` catches an entry that was reused in between.
        if (pc < end && pc >= __atomic_load_n(&module->start, __ATOMIC_ACQUIRE) &&
            atomic_load(&module->end) == end)
            return rule_tagged(eh_frame_rule(&module->tables, pc), module->tag);
    }
    return rule_guessed();
}

static bool read_rule_doubtfully(struct code_map *map, uintptr_t return_address, unwind_rule *rule)
{
    atomic_fetch_add(&map->doubtful_readers, 1);
    bool safe = !atomic_load(&map->unloading);
    if (safe)
        *rule = read_rule(map, return_address);
    atomic_fetch_sub(&map->doubtful_readers, 1);
    return safe;
}

unwind_rule code_map_find_rule(struct code_map *map, uintptr_t return_address, bool doubtful)
{
    unwind_rule rule;
    struct cached_rule *victim = NULL;
    for (unsigned way = 0; way < CACHE_WAYS; way++) {
        struct cached_rule *cached = cache_way(map, return_address, way);
        uintptr_t address = cached_address(cached, &rule);
        if (address == return_address)
            return rule;
        if (!address && !victim)
            victim = cached;
    }
    if (!doubtful)
        rule = read_rule(map, return_address);
    else if (!read_rule_doubtfully(map, return_address, &rule))
        return rule_make(RULE_UNSUPPORTED, 0, 0);
    if (!victim)
        victim = cache_way(map, return_address, (machine_counter() >> 6) % CACHE_WAYS);
    if (!atomic_load_explicit(&map->has_rules, memory_order_relaxed))
        atomic_store(&map->has_rules, true);
    cache_store(victim, return_address, rule);
    return rule;
}
