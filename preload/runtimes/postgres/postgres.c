// Each type of PostgreSQL memory context has a table of methods. Those functions are static, so the hooks are
// written into the tables, which are found through the contexts that point to them.
//
// A method calls malloc, and an ERROR leaves it by longjmp, so no hook stays busy across a method.
#include "preload/runtimes/postgres/postgres.h"

#include "preload/events/record.h"
#include "share/protocol/runtimes/postgres.h"

#include <string.h>

enum { OLDEST_MAJOR = 15, NEWEST_MAJOR = 18, CONTEXT_TYPES = 4, MAX_NAME_SIZE = 63 };

// This is MemoryContextData, which is the same in all of those versions.
struct context {
    uint64_t type_and_flags, bytes;
    struct methods *methods;
    const struct context *parent, *first_child, *previous, *next;
    const char *name, *ident;
};

// In 15:       alloc(context, size)         free(context, block)   realloc(context, block, size)
// From 16 on:  alloc(context, size, flags)  free(block)            realloc(block, size, flags)
typedef uintptr_t method(uintptr_t, uintptr_t, uintptr_t);

// This is the start of MemoryContextMethods.
struct methods {
    method *alloc, *free, *realloc, *reset, *delete;
};

static struct {
    struct loaded_module module;
    unsigned major; // 0 if unknown
    bool is_started;
    const struct context *(*context_of)(uintptr_t block); // from 16 on
    // A slot keeps its table forever, since a call may be inside its hooks at any time.
    struct context_type {
        struct methods *table, original;
        bool is_seen;
    } types[CONTEXT_TYPES];
} server;

static const struct layer layer = {SOURCE_POSTGRES};

// Names the context as pg_backend_memory_contexts does, where a hash table's context has the table's name.
static uint64_t group_of(struct recorder *recorder, const struct context *context)
{
    const char *name = context->name ? context->name : "unnamed";
    size_t size = strnlen(name, MAX_NAME_SIZE);
    if (context->ident && size == strlen("dynahash") && memcmp(name, "dynahash", size) == 0)
        return record_group(recorder, context->ident, strnlen(context->ident, MAX_NAME_SIZE));
    return record_group(recorder, name, size);
}

static void record_block(uintptr_t frame, const struct context *context, uintptr_t old, uintptr_t address,
                         size_t size)
{
    struct recorder *recorder = thread_enter(frame);
    if (!recorder)
        return;
    struct new_block block = {address, size, record_stack_for(recorder, frame, old, size)};
    if (block.stack != STACK_NOT_WANTED) {
        context = context ? context : server.context_of(address);
        block.pool = (uintptr_t)context;
        block.group = group_of(recorder, context);
    }
    record_new_block(recorder, layer, old, &block);
    thread_leave(recorder);
}

ALWAYS_INLINE uintptr_t allocate(method *original, uintptr_t context, uintptr_t size, uintptr_t flags)
{
    uintptr_t block = original(context, size, flags);
    if (block)
        record_block(THIS_FRAME(), (const struct context *)context, 0, block, size);
    return block;
}

ALWAYS_INLINE uintptr_t resize(method *original, uintptr_t a, uintptr_t b, uintptr_t c)
{
    uintptr_t block = original(a, b, c);
    if (block && server.major == 15)
        record_block(THIS_FRAME(), (const struct context *)a, b, block, c);
    else if (block)
        record_block(THIS_FRAME(), NULL, a, block, b);
    return block;
}

// `record` is record_free for a block, or record_reset for a context.
ALWAYS_INLINE uintptr_t release(__typeof__(record_free) *record, uintptr_t address, method *original,
                                uintptr_t a, uintptr_t b, uintptr_t c)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (recorder) {
        record(recorder, layer, address);
        thread_leave(recorder);
    }
    return original(a, b, c);
}

// From 16 on a free is not told its context, so each slot needs hooks of its own.
#define HOOK(name, call) \
    static uintptr_t name(uintptr_t a, uintptr_t b, uintptr_t c) \
    { \
        return call; \
    }
#define DEFINE_HOOKS(slot) \
    HOOK(alloc_##slot, allocate(server.types[slot].original.alloc, a, b, c)) \
    HOOK(free_##slot, \
         release(record_free, server.major == 15 ? b : a, server.types[slot].original.free, a, b, c)) \
    HOOK(realloc_##slot, resize(server.types[slot].original.realloc, a, b, c)) \
    HOOK(reset_##slot, release(record_reset, a, server.types[slot].original.reset, a, b, c)) \
    HOOK(delete_##slot, release(record_reset, a, server.types[slot].original.delete, a, b, c))
#define HOOKS(slot) alloc_##slot, free_##slot, realloc_##slot, reset_##slot, delete_##slot

DEFINE_HOOKS(0)
DEFINE_HOOKS(1)
DEFINE_HOOKS(2)
DEFINE_HOOKS(3)

static const struct methods hooks[CONTEXT_TYPES] = {{HOOKS(0)}, {HOOKS(1)}, {HOOKS(2)}, {HOOKS(3)}};

// Writes word by word, so that a call finds either the old method or the new one.
static bool write_table(struct methods *table, const struct methods *content)
{
    int protection = module_protection(&server.module, (uintptr_t)table, sizeof *table);
    uintptr_t start = page_round_down((uintptr_t)table), size = (uintptr_t)(table + 1) - start;
    if (!protection || SYSCALL(mprotect, start, size, protection | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(&table->delete, content->delete, __ATOMIC_RELEASE);
    __atomic_store_n(&table->reset, content->reset, __ATOMIC_RELEASE);
    __atomic_store_n(&table->free, content->free, __ATOMIC_RELEASE);
    __atomic_store_n(&table->realloc, content->realloc, __ATOMIC_RELEASE);
    __atomic_store_n(&table->alloc, content->alloc, __ATOMIC_RELEASE);
    SYSCALL(mprotect, start, size, protection);
    return true;
}

static void watch_type(struct recorder *recorder, struct methods *table)
{
    size_t slot = 0;
    while (slot < CONTEXT_TYPES && server.types[slot].table && server.types[slot].table != table)
        slot++;
    if (slot == CONTEXT_TYPES || server.types[slot].is_seen)
        return;
    struct context_type *type = &server.types[slot];
    // This skips an extension's own type, and a context that was half built when the server was stopped.
    if (!(module_protection(&server.module, (uintptr_t)table, sizeof *table) & PROT_READ))
        return;
    if (!type->table)
        *type = (struct context_type){table, *table};
    type->is_seen = true;
    if (!write_table(table, &hooks[slot]))
        record_note(recorder, "PostgreSQL's memory contexts are not recorded: its sandbox forbids mprotect");
}

// The server may have been stopped in the middle of changing the tree.
static void watch_types_in_use(struct recorder *recorder, const struct context *top)
{
    enum { MAX_STEPS = 1 << 22 };
    struct context context;
    bool is_first_visit = true;
    const struct context *at = top;
    for (int step = 0; step < MAX_STEPS && read_if_mapped(&context, (uintptr_t)at, sizeof context); step++) {
        if (is_first_visit)
            watch_type(recorder, context.methods);
        const struct context *onward =
            is_first_visit && context.first_child ? context.first_child : context.next;
        is_first_visit = onward != NULL;
        at = onward ? onward : context.parent;
    }
}

// No symbol holds the version, but the text that `postgres --version` prints is among its constants.
static unsigned major_in(const char *at, const char *end)
{
    static const char prefix[] = "postgres (PostgreSQL) ";
    unsigned major = 0;
    for (; end - at > (ptrdiff_t)sizeof prefix + 2 && !major; at++) {
        if (at[0] != 'p' || at[9] != '(' || memcmp(at, prefix, strlen(prefix)) != 0)
            continue;
        for (size_t i = strlen(prefix); i < strlen(prefix) + 3 && at[i] >= '0' && at[i] <= '9'; i++)
            major = major * 10 + (unsigned)(at[i] - '0');
    }
    return major;
}

static unsigned find_major(const struct elf_segments *segments)
{
    unsigned major = 0;
    // The search runs backwards, since constants follow the code.
    for (const Elf64_Phdr *segment = segments->end; !major && segment-- > segments->first;) {
        const char *start = (const char *)(segments->bias + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R)
            major = major_in(start, start + segment->p_filesz);
    }
    return major;
}

static void note_unknown_version(struct recorder *recorder)
{
    char text[200], *end = stpcpy(text, server.major ? "PostgreSQL " : "this PostgreSQL");
    if (server.major)
        end = write_decimal(end, server.major);
    _Static_assert(OLDEST_MAJOR == 15 && NEWEST_MAJOR == 18, "the text below");
    stpcpy(end, " is not one of 15 to 18, so its memory contexts are left alone; see memattach-pools(7)");
    record_note(recorder, text);
}

static void start(struct recorder *recorder, const struct loaded_module *module, enum runtime_phase phase)
{
    (void)phase;
    if (server.module.image.start != module->image.start) {
        memset(&server, 0, sizeof server);
        server.module = *module;
        server.major = find_major(&module->segments);
        server.context_of =
            (__typeof__(server.context_of))module_symbol(module, "GetMemoryChunkContext").address;
    }
    if (server.major < OLDEST_MAJOR || server.major > NEWEST_MAJOR ||
        (server.major > 15 && !server.context_of)) {
        note_unknown_version(recorder);
        return;
    }
    server.is_started = true;
    watch_types_in_use(recorder,
                       *(const struct context *const *)module_symbol(module, POSTGRES_MARKER).address);
}

static void stop(bool module_is_gone)
{
    server.is_started = false;
    for (struct context_type *type = server.types; type < server.types + CONTEXT_TYPES; type++) {
        if (type->is_seen && !module_is_gone)
            write_table(type->table, &type->original);
        type->is_seen = false;
    }
    if (module_is_gone)
        server.module.image.start = 0;
}

// The server reuses deleted contexts whose least size is 0, so one that leaks would be charged to the line
// that first made it. A least size that equals the first block's makes the same context, but a new one.
static void forbid_reuse(struct call *call)
{
    enum { LEAST_SIZE = 2, FIRST_BLOCK_SIZE = 3 };
    if (!call->arguments[LEAST_SIZE])
        call_set_argument(call, LEAST_SIZE, call->arguments[FIRST_BLOCK_SIZE]);
}

static void hook_creation(struct call *call, unsigned function)
{
    enum { ALLOC_SET_CREATION };
    if (server.is_started && function == ALLOC_SET_CREATION)
        forbid_reuse(call);
    const struct context *context = server.is_started ? (const struct context *)call_original(call) : NULL;
    struct recorder *recorder = context ? thread_enter(THIS_FRAME()) : NULL;
    if (!recorder)
        return;
    watch_type(recorder, context->methods);
    thread_leave(recorder);
}

const struct runtime postgres_runtime = {.start = start, .stop = stop, .hook = hook_creation};
