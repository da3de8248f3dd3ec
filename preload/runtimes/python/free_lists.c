// A type's deallocator keeps only objects of exactly that type. So our wrapper gives the dead object a copy
// of its type, and Python frees it as it would that of a subclass. The copy has the original deallocator,
// without which Python would not bound the recursion through nested containers.
#include "preload/runtimes/python/free_lists.h"

#include "preload/runtimes/python/layout.h"

#include <stdatomic.h>

enum kind { DICT, LIST, TUPLE, FLOAT, INT, KINDS };

typedef void deallocator(uintptr_t object);

static struct wrapping {
    uintptr_t type; // 0 until it has been copied
    deallocator *original;
    uintptr_t copy[TYPE_MOST_BYTES / sizeof(uintptr_t)];
} wrappings[KINDS];

// The empty tuple and the small integers lie here, and never die.
static struct code_range static_data;

static deallocator *_Atomic *dealloc_slot(uintptr_t type)
{
    return (deallocator * _Atomic *)(type + TYPE_DEALLOC);
}

// Returns false if the dictionary may come back to life, as it can from 3.12 if it has a watcher.
ALWAYS_INLINE bool prepare_dict(uintptr_t dict)
{
    enum { SMALLEST_LOG2_SIZE = 3 };
    if (python_layout.minor_version >= 12 && FIELD(uint8_t, dict, DICT_WATCHERS))
        return false;
    // The smallest tables have a free list too. Nothing else in freeing one depends on this field.
    uintptr_t keys = FIELD(uintptr_t, dict, DICT_KEYS);
    if (keys && !FIELD(uintptr_t, dict, DICT_VALUES) && FIELD(intptr_t, keys, KEYS_REFERENCES) == 1 &&
        FIELD(uint8_t, keys, KEYS_LOG2_SIZE) == SMALLEST_LOG2_SIZE)
        *(uint8_t *)(keys + KEYS_LOG2_SIZE) = SMALLEST_LOG2_SIZE + 1;
    return true;
}

ALWAYS_INLINE void deallocate(enum kind kind, deallocator *wrapper, uintptr_t object)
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
    wrapping->original(object);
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

static const struct {
    const char *symbol;
    deallocator *wrapper;
    uint8_t first_minor_version;
} types[KINDS] = {
    [DICT] = {"PyDict_Type", dict_dealloc},    [LIST] = {"PyList_Type", list_dealloc},
    [TUPLE] = {"PyTuple_Type", tuple_dealloc}, [FLOAT] = {"PyFloat_Type", float_dealloc},
    [INT] = {"PyLong_Type", int_dealloc, 14},
};

// A program that links to libpython may have its own copy of an exported type, and then uses that one.
static uintptr_t find_type(const struct loaded_module *module, const struct r_debug *loader,
                           const char *symbol)
{
    struct loaded_module program;
    uintptr_t copy =
        loader && module_init(&program, loader->r_map) ? module_symbol(&program, symbol).address : 0;
    return copy ? copy : module_symbol(module, symbol).address;
}

void python_free_lists_bypass(const struct loaded_module *module, const struct r_debug *loader)
{
    struct symbol runtime = module_symbol(module, "_PyRuntime");
    static_data = (struct code_range){runtime.address, runtime.size};
    for (enum kind kind = 0; kind < KINDS && runtime.size; kind++) {
        struct wrapping *wrapping = &wrappings[kind];
        uintptr_t type = find_type(module, loader, types[kind].symbol);
        if (!type || python_layout.minor_version < types[kind].first_minor_version ||
            !(FIELD(unsigned long, type, TYPE_FLAGS) & TYPE_IS_READY) ||
            (kind == DICT && FIELD(size_t, type, TYPE_BASIC_SIZE) != DICT_VALUES + sizeof(uintptr_t)))
            continue;
        // Dead objects may still have the copy from an earlier recording, so it is made only once.
        if (!wrapping->type && module_read(module, wrapping->copy, type, sizeof wrapping->copy)) {
            wrapping->original = *dealloc_slot((uintptr_t)wrapping->copy);
            wrapping->type = type;
        }
        deallocator *original = wrapping->original;
        if (wrapping->type == type)
            atomic_compare_exchange_strong(dealloc_slot(type), &original, types[kind].wrapper);
    }
}

void python_free_lists_restore(bool module_is_gone)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        deallocator *ours = types[kind].wrapper;
        if (module_is_gone)
            wrappings[kind].type = 0;
        else if (wrappings[kind].type)
            atomic_compare_exchange_strong(dealloc_slot(wrappings[kind].type), &ours,
                                           wrappings[kind].original);
    }
}
