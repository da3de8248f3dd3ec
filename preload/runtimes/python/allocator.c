#include "preload/runtimes/python/allocator.h"

#include "preload/events/record.h"
#include "preload/runtimes/python/list_heads.h"

#include <string.h>

enum domain { DOMAIN_RAW, DOMAIN_MEM, DOMAIN_OBJECT, DOMAINS };
enum function { MALLOC, CALLOC, REALLOC, FREE, FUNCTIONS };

// Each takes the context, and one or two more arguments.
typedef uintptr_t allocator_function(uintptr_t context, uintptr_t first, uintptr_t second);

// This is PyMemAllocatorEx.
struct allocator {
    uintptr_t context;
    allocator_function *functions[FUNCTIONS];
};

typedef void allocator_getter(enum domain domain, struct allocator *allocator);

// PyMem_SetAllocator copies in pieces, which another thread could see half done, and from 3.12 it takes a
// lock. So we find Python's own structures and swap one pointer at a time, leaving the context unchanged.
static struct wrapping {
    struct allocator *live, original;
    bool may_be_linked; // our wrappers may be in `live`, or behind an allocator on top of them
} wrappings[DOMAINS];

static allocator_function *const wrappers[DOMAINS][FUNCTIONS];

static _Atomic bool is_recording, should_check, wraps_own_allocator;

static const struct layer layer = {SOURCE_PYTHON};

ALWAYS_INLINE struct recorder *enter(uintptr_t frame)
{
    return atomic_load_explicit(&is_recording, memory_order_relaxed) ? thread_enter(frame) : NULL;
}

// Another tool's allocator, above ours or beneath it, may hold a lock, and must not be entered again.
ALWAYS_INLINE bool is_only_wrapper(enum domain domain, enum function function)
{
    return wraps_own_allocator && wrappings[domain].live->functions[function] == wrappers[domain][function];
}

ALWAYS_INLINE uintptr_t allocate(uintptr_t frame, enum domain domain, enum function function,
                                 uintptr_t context, uintptr_t first, uintptr_t second)
{
    allocator_function *original = wrappings[domain].original.functions[function];
    if (unlikely(python_list_heads_are_due()) && is_only_wrapper(domain, function))
        python_list_heads_sweep();
    struct recorder *recorder = enter(frame);
    if (!recorder)
        return original(context, first, second);
    uintptr_t old = function == REALLOC ? first : 0;
    uint64_t size = function == MALLOC ? first : function == CALLOC ? first * second : second;
    struct new_block block = {.size = size, .stack = record_stack_for(recorder, frame, old, size)};
    // Interpreters that each have their own GIL share malloc's addresses, so another may get the old one.
    if (old)
        record_resize_begin(recorder, layer, old);
    uint64_t session_id = recorder->session_id;
    thread_leave(recorder);

    block.address = original(context, first, second);
    recorder = block.address ? thread_reenter(frame, session_id) : NULL;
    if (!recorder)
        return block.address;
    record_new_block(recorder, layer, old, &block);
    thread_leave(recorder);
    return block.address;
}

ALWAYS_INLINE uintptr_t release(uintptr_t frame, enum domain domain, uintptr_t context, uintptr_t block)
{
    struct recorder *recorder = block ? enter(frame) : NULL;
    if (recorder) {
        record_free(recorder, layer, block);
        thread_leave(recorder);
    }
    return wrappings[domain].original.functions[FREE](context, block, 0);
}

#define DEFINE_WRAPPER(name, domain, function) \
    static uintptr_t name(uintptr_t context, uintptr_t first, uintptr_t second) \
    { \
        return (function) == FREE ? release(THIS_FRAME(), domain, context, first) \
                                  : allocate(THIS_FRAME(), domain, function, context, first, second); \
    }

DEFINE_WRAPPER(mem_malloc, DOMAIN_MEM, MALLOC)
DEFINE_WRAPPER(mem_calloc, DOMAIN_MEM, CALLOC)
DEFINE_WRAPPER(mem_realloc, DOMAIN_MEM, REALLOC)
DEFINE_WRAPPER(mem_free, DOMAIN_MEM, FREE)
DEFINE_WRAPPER(object_malloc, DOMAIN_OBJECT, MALLOC)
DEFINE_WRAPPER(object_calloc, DOMAIN_OBJECT, CALLOC)
DEFINE_WRAPPER(object_realloc, DOMAIN_OBJECT, REALLOC)
DEFINE_WRAPPER(object_free, DOMAIN_OBJECT, FREE)

static allocator_function *const wrappers[DOMAINS][FUNCTIONS] = {
    [DOMAIN_MEM] = {mem_malloc, mem_calloc, mem_realloc, mem_free},
    [DOMAIN_OBJECT] = {object_malloc, object_calloc, object_realloc, object_free},
};

static bool swap(struct allocator *allocator, enum function function, allocator_function *from,
                 allocator_function *to)
{
    return __atomic_compare_exchange_n(&allocator->functions[function], &from, to, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

// Python holds several copies of the structure. Only a change to the one in use shows in the getter's answer.
static bool is_live(struct allocator *candidate, enum domain domain, allocator_getter *get)
{
    const struct allocator *original = &wrappings[domain].original;
    if (!candidate || candidate->functions[MALLOC] != original->functions[MALLOC] ||
        memcmp(candidate, original, sizeof *original) != 0 ||
        !swap(candidate, FREE, original->functions[FREE], wrappers[domain][FREE]))
        return false;
    struct allocator answer;
    get(domain, &answer);
    swap(candidate, FREE, wrappers[domain][FREE], original->functions[FREE]);
    return answer.functions[FREE] == wrappers[domain][FREE];
}

// Searches the module's initialised data, except for the part that the loader makes read-only.
static struct allocator *find_live(const struct loaded_module *module, enum domain domain,
                                   allocator_getter *get)
{
    const struct elf_segments *segments = &module->segments;
    const Elf64_Phdr *relro = elf_next_segment(segments, NULL, PT_GNU_RELRO, 0);
    uintptr_t read_only_end = relro ? segments->bias + relro->p_vaddr + relro->p_memsz : 0;
    for (const Elf64_Phdr *segment = NULL; (segment = elf_next_segment(segments, segment, PT_LOAD, PF_W));) {
        uintptr_t start = segments->bias + segment->p_vaddr;
        for (uintptr_t at = ROUND_UP(MAXIMUM(start, read_only_end), sizeof at);
             at + sizeof(struct allocator) <= start + segment->p_filesz; at += sizeof at) {
            if (is_live((struct allocator *)at, domain, get))
                return (struct allocator *)at;
        }
    }
    return NULL;
}

// Python's own forwarding allocators, which are tracemalloc and the debug hooks, have a context.
static bool may_forward(const struct allocator *allocator, const struct loaded_module *module)
{
    return allocator->context ||
           !code_range_has(code_range_of(module), (uintptr_t)allocator->functions[MALLOC]);
}

// Wrapping an allocator that calls our wrapper would make a loop.
static bool may_lead_to_ours(const struct wrapping *wrapping, const struct allocator *now,
                             const struct loaded_module *module)
{
    return wrapping->may_be_linked && may_forward(now, module);
}

static void link_wrappers(enum domain domain)
{
    const struct wrapping *wrapping = &wrappings[domain];
    for (enum function function = 0; function < FUNCTIONS; function++)
        swap(wrapping->live, function, wrapping->original.functions[function], wrappers[domain][function]);
}

static bool wrap(const struct loaded_module *module, enum domain domain, allocator_getter *get)
{
    struct wrapping *wrapping = &wrappings[domain];
    struct allocator now;
    get(domain, &now);
    if (may_lead_to_ours(wrapping, &now, module))
        return true;
    wrapping->original = now;
    wrapping->live = wrapping->live ? wrapping->live : find_live(module, domain, get);
    wrapping->may_be_linked = wrapping->live != NULL;
    if (wrapping->live)
        link_wrappers(domain);
    return wrapping->live != NULL;
}

static bool is_plain_malloc(allocator_getter *get)
{
    struct allocator raw, objects;
    get(DOMAIN_RAW, &raw);
    get(DOMAIN_OBJECT, &objects);
    return memcmp(&raw, &objects, sizeof raw) == 0;
}

void python_allocator_wrap(struct recorder *recorder, const struct loaded_module *module)
{
    enum { ALL_RUNTIMES = (1 << RUNTIME_KINDS) - 1 };
    const struct session_settings *settings = &recorder->session->settings;
    allocator_getter *get = (allocator_getter *)module_symbol(module, "PyMem_GetAllocator").address;
    if (get && settings->track & TRACK_HEAP && is_plain_malloc(get)) {
        if (settings->runtimes != ALL_RUNTIMES)
            record_note(recorder, "Python takes its objects from malloc, so they are in the source 'heap', "
                                  "and there is no source 'python'");
    } else if (get && wrap(module, DOMAIN_MEM, get) && wrap(module, DOMAIN_OBJECT, get)) {
        wraps_own_allocator = !may_forward(&wrappings[DOMAIN_MEM].original, module) &&
                              !may_forward(&wrappings[DOMAIN_OBJECT].original, module);
        is_recording = should_check = true;
        python_allocator_check(recorder);
    } else {
        python_allocator_unwrap(false);
        record_note(recorder, "Python's object allocator was not found, so there is no source 'python'");
    }
}

void python_allocator_unwrap(bool module_is_gone)
{
    is_recording = should_check = wraps_own_allocator = false;
    for (enum domain domain = DOMAIN_MEM; domain < DOMAINS; domain++) {
        struct wrapping *wrapping = &wrappings[domain];
        if (module_is_gone)
            *wrapping = (struct wrapping){0};
        if (!wrapping->may_be_linked)
            continue;
        bool is_restored = true;
        for (enum function function = 0; function < FUNCTIONS; function++)
            is_restored &= swap(wrapping->live, function, wrappers[domain][function],
                                wrapping->original.functions[function]);
        wrapping->may_be_linked = !is_restored;
    }
}

RARELY_CALLED static void handle_change(struct recorder *recorder)
{
    // From 3.12, a Python that is initialised again goes back to its first allocator.
    const struct wrapping *objects = &wrappings[DOMAIN_OBJECT];
    if (!objects->live->context && memcmp(objects->live, &objects->original, sizeof objects->original) == 0) {
        link_wrappers(DOMAIN_MEM);
        link_wrappers(DOMAIN_OBJECT);
    } else if (atomic_exchange(&should_check, false)) {
        record_note(recorder, "the program changed Python's allocator, as tracemalloc does, so the source "
                              "'python' may miss allocations and frees");
    }
}

void python_allocator_check(struct recorder *recorder)
{
    if (atomic_load_explicit(&should_check, memory_order_acquire) &&
        unlikely(wrappings[DOMAIN_OBJECT].live->functions[FREE] != object_free))
        handle_change(recorder);
}
