#include "attach/inject/thread_heap.h"

#include "attach/process/function_table.h"
#include "share/util/text.h"

static bool is_wanted(const void *context, const char *name)
{
    (void)context;
    return text_ends_with(name, "mallctl") || text_starts_with(name, "mi_");
}

static void find_functions(struct thread_heap *heap, const struct function_table *table)
{
    heap->mallctl = function_table_find(table, "mallctl").address;
    heap->set_default = function_table_find(table, "mi_theap_set_default").address;
    if (heap->set_default) {
        heap->to_thread_heap = function_table_find(table, "mi_heap_theap").address;
        heap->get_lasting = heap->to_thread_heap ? function_table_find(table, "mi_heap_main").address : 0;
    } else {
        heap->set_default = function_table_find(table, "mi_heap_set_default").address;
        heap->get_lasting = function_table_find(table, "mi_heap_get_backing").address;
    }
}

void thread_heap_init(struct thread_heap *heap, struct modules *modules)
{
    *heap = (struct thread_heap){0};
    vector_for_each(module, &modules->list) {
        if (heap->mallctl || heap->set_default || module->role == ROLE_LIBC || module->role == ROLE_LOADER ||
            !module_symbol(modules, module, "malloc").address)
            continue;
        struct function_table table = {modules, module};
        function_table_read(&table, is_wanted, NULL);
        find_functions(heap, &table);
        vector_deinit(&table.listed);
    }
}

enum access { READ, WRITE, RUN };

// `value` stays as it is if jemalloc refuses to read it.
static bool control(const struct thread_heap *heap, struct remote *remote, const char *name,
                    enum access access, uint32_t *value, struct error *error)
{
    enum { AFTER_NAME = 64 };
    uint64_t text = remote_put_string(remote, name, error), place = text + AFTER_NAME;
    const uint64_t words[] = {*value, sizeof *value};
    const uint64_t arguments[][STUB_CALL_ARGUMENTS] = {[READ] = {text, place, place + sizeof *words},
                                                       [WRITE] = {text, 0, 0, place, sizeof *value},
                                                       [RUN] = {text}};
    return text && (target_write(remote->target, place, words, sizeof words) || fail(error, TARGET_ENDED)) &&
           remote_call_with(remote, heap->mallctl, arguments[access], &(long){0}, error) &&
           (target_read(remote->target, place, value, sizeof *value) || fail(error, TARGET_ENDED));
}

// The thread's cache would still hand out blocks of the other arena.
static bool choose_arena(const struct thread_heap *heap, struct remote *remote, uint32_t index,
                         struct error *error)
{
    return control(heap, remote, "thread.arena", WRITE, &index, error) &&
           control(heap, remote, "thread.tcache.flush", RUN, &index, error);
}

// Only the arenas that the program has created can be reset. They follow the automatic ones.
static bool switch_arena(struct thread_heap *heap, struct remote *remote, struct error *error)
{
    uint32_t index = 0, automatic = UINT32_MAX;
    if (!control(heap, remote, "thread.arena", READ, &index, error) ||
        (index && !control(heap, remote, "opt.narenas", READ, &automatic, error)))
        return false;
    heap->programs = index >= automatic ? index : 0;
    return !heap->programs || choose_arena(heap, remote, 0, error);
}

bool thread_heap_switch(struct thread_heap *heap, struct remote *remote, struct error *error)
{
    long lasting = 0, programs = 0;
    heap->programs = 0;
    if (heap->mallctl)
        return switch_arena(heap, remote, error);
    if (!heap->set_default || !heap->get_lasting)
        return true;
    bool has_run = remote_call(remote, heap->get_lasting, 0, 0, &lasting, error) &&
                   (!heap->to_thread_heap ||
                    remote_call(remote, heap->to_thread_heap, (uint64_t)lasting, 0, &lasting, error)) &&
                   remote_call(remote, heap->set_default, (uint64_t)lasting, 0, &programs, error);
    heap->programs = programs == lasting ? 0 : (uint64_t)programs;
    return has_run;
}

void thread_heap_restore(struct thread_heap *heap, struct remote *remote)
{
    struct error ignored;
    if (heap->programs && heap->mallctl)
        choose_arena(heap, remote, (uint32_t)heap->programs, &ignored);
    else if (heap->programs)
        remote_call(remote, heap->set_default, heap->programs, 0, &(long){0}, &ignored);
    heap->programs = 0;
}
