// What is known of one Ruby's heap, and the constants of its objects.
#pragma once

#include "reader/heap/holders/scripts/runtime.h"
#include "share/protocol/runtimes/ruby_layout.h"

enum ruby_type {
    T_NONE,
    T_OBJECT,
    T_CLASS,
    T_MODULE,
    T_FLOAT,
    T_STRING,
    T_REGEXP,
    T_ARRAY,
    T_HASH,
    T_STRUCT,
    T_BIGNUM,
    T_FILE,
    T_DATA,
    T_MATCH,
    T_COMPLEX,
    T_RATIONAL,
    T_SYMBOL = 0x14,
    T_IMEMO = 0x1a, // one of the VM's own objects
    T_ICLASS = 0x1c, // stands for a module among a class's ancestors
    T_ZOMBIE,
    T_MOVED,
    T_MASK,
};

// These are values of the flags under INTERNAL_TYPE_MASK.
enum {
    INTERNAL_SCOPE = 0x001a, // variables that a closure has captured
    INTERNAL_NESTING = 0x101a, // the class that encloses some code
    INTERNAL_BUFFER = 0x801a,
    INTERNAL_PARSER_DATA = 0x901a, // from 4.0 on, a class variable's cache
    INTERNAL_CALL_INFO = 0xb01a,
    INTERNAL_CALL_CACHE = 0xc01a,
    INTERNAL_FIELDS = 0xd01a, // from 4.0 on, instance variables; before, a constant's cache
};

#define USER_FLAG(number) ((uint64_t)1 << (12 + (number)))

// Each object has its flags, its class, and then at least three words.
enum { OBJECT_CLASS = 8, OBJECT_BODY = 16, SMALLEST_SLOT = 40 };

// Offsets that differ between versions. Those of a class count from its extension in 3.1, and else from the
// object.
struct ruby_offsets {
    uint8_t page_bits, page_flags; // the flags lie in a page's descriptor
    uint8_t class_ivars, class_methods, class_constants, class_path; // no path if it is an instance variable
    uint8_t shape_size, shape_parent, shape_count, shape_type, complex_shape;
    uint16_t code_locals, code_local_count, code_calls;
    uint8_t thread_context, context_storage;
};

struct ruby_page {
    uint64_t start; // of the first slot
    uint16_t slot_size, slot_count;
    uint64_t marks; // the address of its mark bits while it waits to be swept, or 0
};

// A block whose pointers remain to be adopted; see adoption.h.
struct ruby_adoption {
    uint32_t block;
    uint8_t depth, holding_depth;
    bool is_adopted;
};

typedef VECTOR(uint64_t) address_list;

struct ruby {
    struct script_memory *memory;
    struct script_names *names;
    struct script_files *files;
    struct script_graph *graph;
    const struct ruby_version *version;
    enum ruby_release release;
    struct ruby_offsets at;

    struct range module, transient_heap;
    VECTOR(struct ruby_page) pages; // by address
    struct id_map page_ids;
    address_list data_objects;
    address_list codes, methods; // without those that the collector has found dead
    uint64_t object_class, vm, shapes;
    uint64_t symbols_place, globals, generic_ivars;
    address_list symbol_chunks;

    struct id_map roots; // the objects that are roots themselves, and so need no other edge
    struct id_map class_types, id_labels, data_kinds, struct_members;
    VECTOR(struct ruby_adoption) adoptions;
    VECTOR(uint32_t) foreign; // blocks of unknown layout, which objects wrap
    struct {
        uint32_t vm, class, methods, thread, self, fallback;
    } labels;
    uint32_t internal_type, code_type;
};

static inline uint64_t ruby_word(struct ruby *ruby, uint64_t address)
{
    return script_word(ruby->memory, address);
}

static inline uint32_t ruby_u32(struct ruby *ruby, uint64_t address)
{
    return script_u32(ruby->memory, address);
}

static inline bool ruby_module_has(const struct ruby *ruby, uint64_t address)
{
    return address >= ruby->module.start && address < ruby->module.end;
}

// Whether a slot, used or free, starts at the address.
static inline bool ruby_is_slot(const struct ruby *ruby, uint64_t value)
{
    uint32_t id = value % WORD_SIZE ? ID_NONE : id_map_find(&ruby->page_ids, value >> ruby->at.page_bits);
    if (id == ID_NONE || value < ruby->pages.items[id].start)
        return false;
    const struct ruby_page *page = &ruby->pages.items[id];
    uint32_t offset = (uint32_t)(value - page->start);
    return offset % page->slot_size == 0 && offset / page->slot_size < page->slot_count;
}

// Returns 0 for anything but an object.
static inline uint64_t ruby_flags(struct ruby *ruby, uint64_t value)
{
    return ruby_is_slot(ruby, value) ? ruby_word(ruby, value) : 0;
}

static inline enum ruby_type ruby_type_of(struct ruby *ruby, uint64_t value)
{
    return ruby_flags(ruby, value) & T_MASK;
}

static inline bool ruby_is_internal(struct ruby *ruby, uint64_t value, unsigned type)
{
    return (ruby_flags(ruby, value) & INTERNAL_TYPE_MASK) == type;
}

static inline bool ruby_is_module(struct ruby *ruby, uint64_t value)
{
    enum ruby_type type = ruby_type_of(ruby, value);
    return type == T_CLASS || type == T_MODULE;
}

// Returns the address of a class's field, given one of the offsets above.
static inline uint64_t ruby_class_field(struct ruby *ruby, uint64_t class, unsigned offset)
{
    enum { EXTENSION = 24 };
    return (ruby->release == RUBY_3_1 ? ruby_word(ruby, class + EXTENSION) : class) + offset;
}

static inline uint64_t ruby_superclass(struct ruby *ruby, uint64_t class)
{
    return ruby_word(ruby, class + (ruby->release >= RUBY_4_0 ? 32 : 16));
}

static inline bool ruby_is_singleton_class(struct ruby *ruby, uint64_t value)
{
    uint64_t flags = ruby_flags(ruby, value);
    return (flags & T_MASK) == T_CLASS && flags & USER_FLAG(ruby->release >= RUBY_3_4);
}

// Adds an edge if the value is an object.
static inline void ruby_hold(struct ruby *ruby, uint32_t from, uint64_t value, uint32_t label, enum hold hold)
{
    if (ruby_is_slot(ruby, value) && id_map_find(&ruby->roots, value) == ID_NONE)
        script_hold(ruby->graph, from, script_block(ruby->graph, value), label, hold);
}

// Makes an object a root. Returns false if it is one already.
static inline bool ruby_add_root(struct ruby *ruby, uint64_t object, uint32_t label)
{
    ruby_hold(ruby, SCRIPT_ROOT, object, label, HOLD_STRONG);
    return id_map_add(&ruby->roots, object);
}

// Gives a buffer to its owner. The address may be 0.
static inline void ruby_own(struct ruby *ruby, uint32_t owner, uint64_t address)
{
    if (address)
        script_part(ruby->graph, owner, address);
}
