#include "preload/runtimes/ruby/context.h"

#include <string.h>

// Ruby makes a few dozen allocations at startup before it has a context.
enum { MOST_FAILED_SEARCHES = 1000, KNOWN_STACKS = 4096 };

static struct {
    struct thread_local_index {
        uintptr_t module, offset;
    } index;
    size_t words;
    const uintptr_t *(*address_for_this_thread)(struct thread_local_index *);
    struct code_range loader;
    uint32_t generation;
} storage;

static _Atomic size_t context_word; // the context's index in the storage, plus 1; 0 until found
static _Atomic unsigned failed_searches;
static const struct ruby_vm *_Atomic starting_vm; // Ruby sets its main thread late in startup

// A native thread outlives its Ruby thread, and then points to a freed context. These native stacks were seen
// inside Ruby, so for them the context can be read without asking the kernel. The cache has two ways, or two
// busy stacks with the same index would keep evicting each other.
static _Atomic uint64_t stacks_inside[KNOWN_STACKS][2];

bool ruby_context_init(const struct loaded_module *module, const struct session *session, bool is_forked)
{
    memset(stacks_inside, 0, sizeof stacks_inside);
    context_word = 0;
    failed_searches = 0;
    starting_vm = NULL;
    // In a forked child, what the parent found is still valid.
    struct loaded_module loader;
    if (!is_forked && module_init_loader(&loader, session->settings.loader_debug)) {
        storage =
            (__typeof__(storage)){.loader = code_range_of(&loader), .generation = storage.generation + 1};
        storage.address_for_this_thread =
            (__typeof__(storage.address_for_this_thread))module_symbol(&loader, "__tls_get_addr").address;
        const Elf64_Phdr *segment = elf_next_segment(&module->segments, NULL, PT_TLS, 0);
        if (segment && (storage.index.module = libc.tls_module_id(module->link, segment)))
            storage.words = segment->p_memsz / sizeof(uintptr_t);
    }
    return storage.words && storage.address_for_this_thread;
}

static bool has_frames(const struct ruby_context *context)
{
    return context->stack && (const uintptr_t *)context->frame > context->stack &&
           context->frame <= ruby_frames_end(context);
}

// Returns NULL unless the address is a context's.
static const struct ruby_vm *vm_of(uintptr_t address)
{
    struct ruby_context context;
    struct ruby_thread thread;
    struct ruby_vm vm;
    bool is_context = address % sizeof address == 0 && read_if_mapped(&context, address, sizeof context) &&
                      has_frames(&context) &&
                      read_if_mapped(&thread, (uintptr_t)context.thread, sizeof thread) &&
                      (thread.context_or_other[0] == address || thread.context_or_other[1] == address) &&
                      read_if_mapped(&vm, (uintptr_t)thread.vm, sizeof vm);
    return is_context ? thread.vm : NULL;
}

static bool vm_fits(const struct ruby_vm *vm)
{
    struct ruby_thread main_thread;
    return (vm->ractor_count <= 1) == (vm->first_ractor == vm->last_ractor) &&
           read_if_mapped(&main_thread, (uintptr_t)vm->main_thread, sizeof main_thread) &&
           main_thread.vm == vm && main_thread.ractor == vm->main_ractor;
}

RARELY_CALLED static size_t search_storage(const uintptr_t *words)
{
    struct ruby_vm copy;
    if (read_if_mapped(&copy, (uintptr_t)starting_vm, sizeof copy) && !copy.main_thread)
        return 0;
    for (size_t i = 0; i < storage.words; i++) {
        const struct ruby_vm *vm = vm_of(words[i]);
        if (vm && !vm->main_thread) {
            starting_vm = vm;
            return 0;
        }
        if (vm && vm_fits(vm)) {
            context_word = i + 1;
            return i + 1;
        }
    }
    failed_searches += ruby.is_ruby_thread() != 0;
    return 0;
}

// A fiber's stack has no known end, but a thread whose context is freed is never on one.
static bool is_inside(const struct ruby_context *context, const struct unwinder *native)
{
    uintptr_t here = (uintptr_t)native->leaf->slot;
    return context->tag > here &&
           (!unwinder_is_on_own_stack(native, here) || context->tag < native->stack_high) &&
           has_frames(context);
}

static uintptr_t own_storage(void)
{
    return (uintptr_t)storage.address_for_this_thread(&storage.index);
}

RARELY_CALLED static const struct ruby_context *find_checked(const struct unwinder *native)
{
    struct ruby_storage *own = &recorder_of(native)->ruby_storage;
    // Only a caller proves that the module is relocated. Compiled Ruby code hides the callers beyond it.
    bool is_caller = callers_find(native, ruby.code);
    if (caller_is(native, storage.loader) ||
        (!is_caller && (callers_are_all_known(native) || own->generation != storage.generation)))
        return NULL;
    if (own->generation != storage.generation) {
        own->words = (const uintptr_t *)call_using_thread_storage(own_storage, native);
        if (!own->words)
            return NULL;
        own->generation = storage.generation;
    }
    size_t word = context_word ? context_word : search_storage(own->words);
    struct ruby_context copy;
    if (!word || !read_if_mapped(&copy, own->words[word - 1], sizeof copy) || !is_inside(&copy, native))
        return NULL;
    _Atomic uint64_t *pair = stacks_inside[native->leaf->hash % KNOWN_STACKS];
    atomic_store(&pair[1], atomic_exchange(&pair[0], native->leaf->hash));
    return (const struct ruby_context *)own->words[word - 1];
}

const struct ruby_context *ruby_context_find(const struct unwinder *native)
{
    const struct ruby_storage *own = &recorder_of(native)->ruby_storage;
    uint64_t stack = native->leaf->hash;
    _Atomic uint64_t *pair = stacks_inside[stack % KNOWN_STACKS];
    if (unlikely((atomic_load(&pair[0]) != stack && atomic_load(&pair[1]) != stack) ||
                 own->generation != storage.generation))
        return find_checked(native);
    const struct ruby_context *context = (const struct ruby_context *)own->words[context_word - 1];
    return context && is_inside(context, native) ? context : NULL;
}

bool ruby_context_search_failed(void)
{
    return !context_word && failed_searches > MOST_FAILED_SEARCHES;
}
