// A type's deallocator keeps only objects of exactly that type. So our wrapper gives the dead object a copy
// of its type, and Python frees it as it would that of a subclass. The copy has the original deallocator,
// without which Python would not bound the recursion through nested containers. The helpers' deallocators
// keep any object, so list_heads.h takes those off their lists at once.
#include "preload/runtimes/python/free_lists.h"

#include "preload/base/recording.h"
#include "preload/runtimes/python/layout.h"
#include "preload/runtimes/python/list_heads.h"

#include <stdatomic.h>

enum kind { DICT, LIST, TUPLE, FLOAT, INT, FIRST_HELPER, SLICE = FIRST_HELPER, CONTEXT, ASYNC_SEND, KINDS };

typedef void deallocator(uintptr_t object);

static struct wrapping {
    uintptr_t type; // 0 until it has been copied
    deallocator *original;
    uintptr_t copy[TYPE_MOST_BYTES / sizeof(uintptr_t)];
} wrappings[KINDS];

// The empty tuple and the small integers lie here, and never die.
static struct code_range static_data;

static _Atomic uint64_t linked_session_id; // of the recording that wanted the wrappers

static void link_wrappers(void);

static deallocator *_Atomic *dealloc_slot(uintptr_t type)
{
    return (deallocator * _Atomic *)(type + TYPE_DEALLOC);
}

// Returns false if the dictionary may come back to life, as it can from 3.12 if it has a watcher.
ALWAYS_INLINE bool prepare_dict(uintptr_t dict)
{
    if (python_layout.minor_version >= 12 && FIELD(uint8_t, dict, DICT_WATCHERS))
        return false;
    // The smallest tables have a free list too. Nothing else in freeing one depends on this field.
    uintptr_t keys = FIELD(uintptr_t, dict, DICT_KEYS);
    if (keys && !FIELD(uintptr_t, dict, DICT_VALUES) && FIELD(intptr_t, keys, KEYS_REFERENCES) == 1 &&
        FIELD(uint8_t, keys, KEYS_LOG2_SIZE) == KEYS_SMALLEST_LOG2_SIZE)
        *(uint8_t *)(keys + KEYS_LOG2_SIZE) = KEYS_SMALLEST_LOG2_SIZE + 1;
    return true;
}

// Nobody stops the runtime when a recording ends by itself, as it does once memattach has been killed.
RARELY_CALLED static void restore_if_ended(void)
{
    uint64_t id = linked_session_id;
    if (!id || id == recording.session_id || !atomic_compare_exchange_strong(&linked_session_id, &id, 0))
        return;
    python_free_lists_restore(false);
    // A new recording may have begun meanwhile.
    if (linked_session_id)
        link_wrappers();
}

ALWAYS_INLINE void give_copy_of_type(enum kind kind, deallocator *wrapper, uintptr_t object)
{
    const struct wrapping *wrapping = &wrappings[kind];
    uintptr_t type = FIELD(uintptr_t, object, OBJECT_TYPE);
    bool is_dying = kind == DICT ? prepare_dict(object) : !code_range_has(static_data, object);
    if (likely(type == wrapping->type && (is_dying || kind != DICT))) {
        if (is_dying)
            *(uintptr_t *)(object + OBJECT_TYPE) = (uintptr_t)wrapping->copy;
    } else if (unlikely(atomic_load_explicit(dealloc_slot(type), memory_order_relaxed) == wrapper)) {
        // A subclass that is written in C has inherited the wrapper, or a dictionary must keep its type.
        // Python bounds the recursion only for a type that has the original.
        atomic_store(dealloc_slot(type), wrapping->original);
    }
}

// For containers the original is a tail call, so that nesting takes no more stack.
ALWAYS_INLINE void deallocate(enum kind kind, deallocator *wrapper, uintptr_t object)
{
    if (unlikely(recording.session_id != linked_session_id))
        restore_if_ended();
    if (kind < FIRST_HELPER) {
        python_list_heads_find();
        give_copy_of_type(kind, wrapper, object);
    }
    wrappings[kind].original(object);
    if (kind >= FIRST_HELPER)
        python_list_heads_sweep();
}

#define DEFINE_WRAPPER(name, kind) \
    static void name(uintptr_t object) \
    { \
        deallocate(kind, name, object); \
    }

DEFINE_WRAPPER(dict_dealloc, DICT)
DEFINE_WRAPPER(list_dealloc, LIST)
DEFINE_WRAPPER(tuple_dealloc, TUPLE)
DEFINE_WRAPPER(float_dealloc, FLOAT)
DEFINE_WRAPPER(int_dealloc, INT)
DEFINE_WRAPPER(slice_dealloc, SLICE)
DEFINE_WRAPPER(context_dealloc, CONTEXT)
DEFINE_WRAPPER(async_send_dealloc, ASYNC_SEND)

static const struct {
    const char *symbol;
    deallocator *wrapper;
    uint8_t first_minor_version, last_minor_version; // 0 is no bound
} types[KINDS] = {
    [DICT] = {"PyDict_Type", dict_dealloc},
    [LIST] = {"PyList_Type", list_dealloc},
    [TUPLE] = {"PyTuple_Type", tuple_dealloc},
    [FLOAT] = {"PyFloat_Type", float_dealloc},
    [INT] = {"PyLong_Type", int_dealloc, 14},
    [SLICE] = {"PySlice_Type", slice_dealloc, 0, 13},
    [CONTEXT] = {"PyContext_Type", context_dealloc, 0, 13},
    [ASYNC_SEND] = {"_PyAsyncGenASend_Type", async_send_dealloc, 0, 13},
};

static bool needs_wrapper(enum kind kind)
{
    uint8_t last = types[kind].last_minor_version, own = python_layout.minor_version;
    return own >= types[kind].first_minor_version && (!last || own <= last);
}

static void link_wrappers(void)
{
    python_list_heads_resume();
    for (enum kind kind = 0; kind < KINDS; kind++) {
        deallocator *original = wrappings[kind].original;
        if (wrappings[kind].type)
            atomic_compare_exchange_strong(dealloc_slot(wrappings[kind].type), &original,
                                           types[kind].wrapper);
    }
}

// A program that links to libpython may have its own copy of an exported type, and then uses that one.
static uintptr_t find_type(const struct loaded_module *module, const struct r_debug *loader,
                           const char *symbol)
{
    struct loaded_module program;
    uintptr_t copy =
        loader && module_init(&program, loader->r_map) ? module_symbol(&program, symbol).address : 0;
    return copy ? copy : module_symbol(module, symbol).address;
}

void python_free_lists_bypass(const struct loaded_module *module, const struct r_debug *loader,
                              uint64_t session_id)
{
    struct symbol runtime = module_symbol(module, "_PyRuntime");
    static_data = (struct code_range){runtime.address, runtime.size};
    for (enum kind kind = 0; kind < KINDS && runtime.size; kind++) {
        struct wrapping *wrapping = &wrappings[kind];
        uintptr_t type = find_type(module, loader, types[kind].symbol);
        if (!type || !needs_wrapper(kind) || !(FIELD(unsigned long, type, TYPE_FLAGS) & TYPE_IS_READY) ||
            (kind == DICT && FIELD(size_t, type, TYPE_BASIC_SIZE) != DICT_VALUES + sizeof(uintptr_t)))
            continue;
        // Dead objects may still have the copy from an earlier recording, so it is made only once.
        if (!wrapping->type && module_read(module, wrapping->copy, type, sizeof wrapping->copy)) {
            wrapping->original = *dealloc_slot((uintptr_t)wrapping->copy);
            wrapping->type = type;
        }
    }
    if (wrappings[FLOAT].type)
        python_list_heads_init(module, wrappings[FLOAT].original);
    linked_session_id = session_id;
    link_wrappers();
}

void python_free_lists_restore(bool module_is_gone)
{
    python_list_heads_stop(module_is_gone);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        deallocator *ours = types[kind].wrapper;
        if (module_is_gone)
            wrappings[kind].type = 0;
        else if (wrappings[kind].type)
            atomic_compare_exchange_strong(dealloc_slot(wrappings[kind].type), &ours,
                                           wrappings[kind].original);
    }
}
