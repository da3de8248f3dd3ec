// Reads CPython's objects in place: their types, and the strings, tuples and dictionaries that describe code.
#pragma once

#include "reader/heap/holders/scripts/python/layout.h"
#include "reader/heap/holders/scripts/runtime.h"

// The built-in types that need more than a look at each word. A subclass has its base's kind.
enum python_kind {
    KIND_OTHER,
    KIND_LEAF, // numbers and bytes
    KIND_STRING,
    KIND_TUPLE,
    KIND_LIST,
    KIND_DICT,
    KIND_SET,
    KIND_DEQUE,
    KIND_TYPE,
    KIND_MODULE,
    KIND_FUNCTION,
    KIND_CODE,
    KIND_CELL,
    KIND_GENERATOR,
    KIND_FRAME,
    KIND_WEAKREF,
    KIND_CONTEXT_VARIABLE,
    KIND_WRAPPER, // a property, a static method or a class method
    KIND_NATIVE_CODE, // a function or an attribute that is written in C
};

struct python_type {
    uint64_t address, flags, basic_size, item_size;
    int64_t dict_offset, weak_list_offset;
    enum python_kind kind;
    uint64_t known_size; // of the part that the kind describes
    uint64_t header_size; // before the object
    uint64_t shared_keys; // which name its objects' values
    // These are filled in when the first object is described.
    uint32_t name;
    uint32_t *labels; // for each word of the basic size
};

struct python {
    struct python_build build;
    const struct python_layout *layout;
    struct script_memory *memory;
    struct script_names *names;
    struct script_graph *graph;
    VECTOR(struct python_type *) types;
    struct id_map type_ids, built_in_kinds; // by address
    // A module, and a class or function that it defines, is held only by its home: a namespace, or itself for
    // a root.
    struct id_map homes;
    uint8_t *has_home; // a bit for each block
    struct id_map key_labels; // by the address of a string
};

void python_objects_init(struct python *python, struct script_heap *script);
void python_objects_deinit(struct python *python);

static inline uint64_t python_word(struct python *python, uint64_t address)
{
    return script_word(python->memory, address);
}

// Returns NULL unless a type is at the address.
struct python_type *python_type_at(struct python *python, uint64_t address);
// Returns NULL unless a live object seems to be at the address, which may be static.
struct python_type *python_type_of(struct python *python, uint64_t object);
// The same, for an object that must stand where Python would put it in this block.
struct python_type *python_type_in(struct python *python, uint32_t block, uint64_t object);

static inline bool python_is(struct python *python, uint64_t object, enum python_kind kind)
{
    const struct python_type *type = python_type_of(python, object);
    return type && type->kind == kind;
}

// A string in UTF-8. It is empty for any other object, and for a string that is too long for a name.
struct python_text {
    size_t length;
    char bytes[LONGEST_SCRIPT_NAME + 1];
};

void python_text(struct python *python, uint64_t string, struct python_text *text);
// Like that, but takes the last characters of a long string.
void python_text_end(struct python *python, uint64_t string, struct python_text *text);

// Returns the label of a key, which is `[*]` unless it is a name in the code.
uint32_t python_key_label(struct python *python, uint64_t key);

// Returns 0 for any other object.
uint64_t python_tuple_size(struct python *python, uint64_t tuple);

static inline uint64_t python_tuple_item(struct python *python, uint64_t tuple, uint64_t index)
{
    return python_word(python, tuple + python->layout->tuple_items + index * WORD_SIZE);
}

// Iterates over a dictionary, or over an object's attributes.
struct python_entries {
    uint64_t key_at, value_at, key_step, value_step, left;
    uint64_t key, value;
};

// `values` is 0 where the table of keys has the values too.
struct python_entries python_entries(struct python *python, uint64_t keys, uint64_t values);
struct python_entries python_dict_entries(struct python *python, uint64_t dict);
bool python_next_entry(struct python *python, struct python_entries *entries);

// Returns 0 if there is no such key.
uint64_t python_dict_get(struct python *python, uint64_t dict, const char *key);
