#include "reader/heap/holders/scripts/python/objects.h"

#include "share/util/text.h"

enum { DEEPEST_BASE = 256, DEEPEST_METACLASS = 4, LOWEST_ADDRESS = 1 << 16 };

static const struct {
    const char *symbol;
    enum python_kind kind;
} built_ins[] = {
    {"PyLong_Type", KIND_LEAF},
    {"PyFloat_Type", KIND_LEAF},
    {"PyComplex_Type", KIND_LEAF},
    {"PyBytes_Type", KIND_LEAF},
    {"PyUnicode_Type", KIND_STRING},
    {"PyTuple_Type", KIND_TUPLE},
    {"PyList_Type", KIND_LIST},
    {"PyDict_Type", KIND_DICT},
    {"PyFrozenDict_Type", KIND_DICT},
    {"PySet_Type", KIND_SET},
    {"PyFrozenSet_Type", KIND_SET},
    {"PyType_Type", KIND_TYPE},
    {"PyModule_Type", KIND_MODULE},
    {"PyFunction_Type", KIND_FUNCTION},
    {"PyCode_Type", KIND_CODE},
    {"PyCell_Type", KIND_CELL},
    {"PyGen_Type", KIND_GENERATOR},
    {"PyCoro_Type", KIND_GENERATOR},
    {"PyAsyncGen_Type", KIND_GENERATOR},
    {"PyFrame_Type", KIND_FRAME},
    {"_PyWeakref_RefType", KIND_WEAKREF},
    {"_PyWeakref_ProxyType", KIND_WEAKREF},
    {"_PyWeakref_CallableProxyType", KIND_WEAKREF},
    {"PyContextVar_Type", KIND_CONTEXT_VARIABLE},
    {"PyProperty_Type", KIND_WRAPPER},
    {"PyStaticMethod_Type", KIND_WRAPPER},
    {"PyClassMethod_Type", KIND_WRAPPER},
    {"PyMemberDescr_Type", KIND_NATIVE_CODE},
    {"PyGetSetDescr_Type", KIND_NATIVE_CODE},
    {"PyMethodDescr_Type", KIND_NATIVE_CODE},
    {"PyClassMethodDescr_Type", KIND_NATIVE_CODE},
    {"PyWrapperDescr_Type", KIND_NATIVE_CODE},
};

void python_objects_init(struct python *python, struct script_heap *script)
{
    python->layout = &python->build.layout;
    python->memory = &script->memory;
    python->names = &script->names;
    python->graph = script->graph;
    python->has_home = must_calloc(script->graph->index->count / 8 + 1, 1);
    for (size_t i = 0; i < LENGTH(built_ins); i++)
        id_map_intern(&python->built_in_kinds,
                      python_variable(script->memory.space, python->build.module, built_ins[i].symbol).start,
                      built_ins[i].kind);
}

void python_objects_deinit(struct python *python)
{
    vector_for_each(type, &python->types) {
        free((*type)->labels);
        free(*type);
    }
    vector_deinit(&python->types);
    id_map_deinit(&python->type_ids);
    id_map_deinit(&python->built_in_kinds);
    id_map_deinit(&python->homes);
    id_map_deinit(&python->key_labels);
    free(python->has_home);
}

// Most words that are tried are no type, and these tests read nothing.
static bool has_room_for_type(struct python *python, uint64_t address)
{
    uint64_t room = script_room(python->graph, address);
    const struct region *region = room ? NULL : space_region(python->memory->space, address);
    return address % WORD_SIZE == 0 &&
           (room > TYPE_SUBCLASSES || (region && region->flags & REGION_WRITABLE));
}

static bool is_type(struct python *python, uint64_t address)
{
    for (int depth = 0; depth <= DEEPEST_METACLASS && has_room_for_type(python, address); depth++) {
        uint64_t flags = python_word(python, address + TYPE_FLAGS);
        if (!(flags & FLAG_READY) || flags >> 32 || (depth && !(flags >> 31)))
            return false;
        if ((address = python_word(python, address + OBJECT_TYPE)) == python->build.type_type)
            return true;
    }
    return false;
}

// The module of deque exports no symbol for it.
static bool is_deque(struct python *python, uint64_t type)
{
    static const char wanted[] = "collections.deque";
    char name[sizeof wanted];
    script_read(python->memory, python_word(python, type + TYPE_NAME), name, sizeof name);
    return !memcmp(name, wanted, sizeof name);
}

static void find_kind(struct python *python, struct python_type *type)
{
    uint64_t base = type->address;
    for (int depth = 0; base && depth < DEEPEST_BASE; depth++, base = python_word(python, base + TYPE_BASE)) {
        uint32_t kind = is_deque(python, base) ? KIND_DEQUE : id_map_find(&python->built_in_kinds, base);
        if (kind != ID_NONE) {
            type->kind = kind;
            type->known_size = python_word(python, base + TYPE_BASIC_SIZE);
            return;
        }
    }
}

struct python_type *python_type_at(struct python *python, uint64_t address)
{
    uint32_t id = id_map_find(&python->type_ids, address);
    if (id != ID_NONE || !is_type(python, address))
        return id != ID_NONE ? python->types.items[id] : NULL;
    struct python_type *type = must_calloc(1, sizeof *type);
    *type = (struct python_type){address,
                                 python_word(python, address + TYPE_FLAGS),
                                 python_word(python, address + TYPE_BASIC_SIZE),
                                 python_word(python, address + TYPE_ITEM_SIZE),
                                 (int64_t)python_word(python, address + TYPE_DICT_OFFSET),
                                 (int64_t)python_word(python, address + TYPE_WEAK_LIST_OFFSET)};
    find_kind(python, type);
    type->header_size = (type->flags & FLAG_COLLECTED ? GC_HEADER_SIZE : 0) +
                        (type->flags & (FLAG_MANAGED_DICT | FLAG_MANAGED_WEAK_LIST) ? 2 * WORD_SIZE : 0);
    if (type->flags & FLAG_HEAP_TYPE)
        type->shared_keys = python_word(python, address + python->layout->type_name_object + HEAP_TYPE_KEYS);
    id_map_intern(&python->type_ids, address, (uint32_t)python->types.count);
    vector_push(&python->types, type);
    return type;
}

// An object in a free list has no count of references, or a link in its place. Flags may lie above the count.
struct python_type *python_type_of(struct python *python, uint64_t object)
{
    uint64_t count = object && object % WORD_SIZE == 0 ? python_word(python, object) : 0;
    return (uint32_t)count && !(uint16_t)(count >> 32)
               ? python_type_at(python, python_word(python, object + OBJECT_TYPE))
               : NULL;
}

// Such a header ends with seven bytes of this pattern.
static bool has_debug_header(struct python *python, uint64_t content)
{
    return python_word(python, content - WORD_SIZE) >> 8 == 0xfdfdfdfdfdfdfd;
}

struct python_type *python_type_in(struct python *python, uint32_t block, uint64_t object)
{
    if (block == ID_NONE)
        return NULL;
    const struct heap_block *place = &python->graph->index->blocks[block];
    uint64_t offset = object - place->start;
    if (offset % GC_HEADER_SIZE || offset > LARGEST_HEADERS || offset + OBJECT_HEADER_SIZE > place->size)
        return NULL;
    // Where addresses are low, an array that has an object and then a class looks like an object itself.
    uint64_t count = python_word(python, object);
    struct python_type *type = python_type_of(python, object);
    if (type && count >= LOWEST_ADDRESS && python_type_of(python, count))
        return NULL;
    // A compact string is smaller than its type says.
    return type && offset - type->header_size <= 2 * (uint64_t)DEBUG_HEADER_SIZE &&
                   (offset == type->header_size || has_debug_header(python, object - type->header_size)) &&
                   (type->kind == KIND_STRING || type->basic_size <= place->size - offset)
               ? type
               : NULL;
}

static bool append_utf8(struct python_text *text, uint32_t code)
{
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    if (!code || text->length + size > LONGEST_SCRIPT_NAME)
        return false;
    for (size_t i = size; i-- > 1; code >>= 6)
        text->bytes[text->length + i] = (char)(0x80 | (code & 0x3f));
    text->bytes[text->length] = (char)(size > 1 ? 0xff00U >> size | code : code);
    text->length += size;
    return true;
}

static void read_text(struct python *python, uint64_t string, struct python_text *text, bool takes_end)
{
    enum { WIDTH_SHIFT = 2, COMPACT = 1 << 5, ASCII = 1 << 6 };
    uint8_t units[LONGEST_SCRIPT_NAME * sizeof(uint32_t)];
    uint8_t state =
        python_is(python, string, KIND_STRING) ? script_u8(python->memory, string + UNICODE_STATE) : 0;
    uint64_t length = state ? python_word(python, string + OBJECT_SIZE) : 0, width = state >> WIDTH_SHIFT & 7;
    uint64_t first = takes_end ? length - MINIMUM(length, LONGEST_SCRIPT_NAME) : 0;
    uint64_t header = state & ASCII ? python->layout->ascii_header_size : python->layout->unicode_header_size;
    length -= first;
    bool is_whole = state & COMPACT && length <= LONGEST_SCRIPT_NAME && width <= sizeof(uint32_t) &&
                    script_read(python->memory, string + header + first * width, units, length * width);
    text->length = 0;
    for (size_t i = 0; is_whole && i < length; i++) {
        uint32_t code = 0;
        memcpy(&code, units + i * width, width);
        is_whole = append_utf8(text, code);
    }
    text->length = is_whole ? text->length : 0;
    text->bytes[text->length] = '\0';
}

void python_text(struct python *python, uint64_t string, struct python_text *text)
{
    read_text(python, string, text, false);
}

void python_text_end(struct python *python, uint64_t string, struct python_text *text)
{
    read_text(python, string, text, true);
}

uint32_t python_key_label(struct python *python, uint64_t key)
{
    enum { MOST_KEPT = 1 << 18 };
    uint32_t label = id_map_find(&python->key_labels, key);
    if (label != ID_NONE)
        return label;
    struct python_text text;
    python_text(python, key, &text);
    if (python->key_labels.count >= MOST_KEPT)
        id_map_clear(&python->key_labels);
    return id_map_intern(&python->key_labels, key,
                         script_key(python->graph, python->names, NO_STEPS, text.bytes, text.length));
}

// A static tuple or table is in no block, but is small.
static uint64_t bounded(struct python *python, uint64_t start, uint64_t count, uint64_t step)
{
    enum { LARGEST_STATIC = 1 << 16 };
    uint64_t room = count ? script_room(python->graph, start) : 0;
    if (count <= (room ? room : LARGEST_STATIC) / step)
        return count;
    if (room)
        script_damage(python->memory, "a container is larger than its block");
    return room / step;
}

uint64_t python_tuple_size(struct python *python, uint64_t tuple)
{
    return python_is(python, tuple, KIND_TUPLE) ? bounded(python, tuple + python->layout->tuple_items,
                                                          python_word(python, tuple + OBJECT_SIZE), WORD_SIZE)
                                                : 0;
}

struct python_entries python_entries(struct python *python, uint64_t keys, uint64_t values)
{
    enum { KIND_WITH_HASHES = 0, LARGEST_LOG = 47 };
    uint8_t log = script_u8(python->memory, keys + KEYS_LOG_INDEX_BYTES);
    if (!keys || log > LARGEST_LOG)
        return (struct python_entries){0};
    uint64_t hash_size = script_u8(python->memory, keys + KEYS_KIND) == KIND_WITH_HASHES ? WORD_SIZE : 0;
    uint64_t first = keys + KEYS_INDEX + ((uint64_t)1 << log), step = hash_size + 2 * (uint64_t)WORD_SIZE;
    struct python_entries entries = {
        first + hash_size, first + hash_size + WORD_SIZE, step, step,
        bounded(python, first, python_word(python, keys + KEYS_ENTRY_COUNT), step)};
    if (values) {
        // From 3.13, an array of values starts with its capacity.
        if (python->layout->values_items)
            entries.left = MINIMUM(entries.left, script_u8(python->memory, values));
        entries.value_at = values + python->layout->values_items;
        entries.value_step = WORD_SIZE;
        entries.left = MINIMUM(entries.left, script_room(python->graph, entries.value_at) / WORD_SIZE);
    }
    return entries;
}

struct python_entries python_dict_entries(struct python *python, uint64_t dict)
{
    return python_is(python, dict, KIND_DICT) ? python_entries(python, python_word(python, dict + DICT_KEYS),
                                                               python_word(python, dict + DICT_VALUES))
                                              : (struct python_entries){0};
}

bool python_next_entry(struct python *python, struct python_entries *entries)
{
    for (entries->value = 0; !entries->value && entries->left && python->memory->budget; entries->left--) {
        entries->key = python_word(python, entries->key_at);
        entries->value = python_word(python, entries->value_at);
        entries->key_at += entries->key_step;
        entries->value_at += entries->value_step;
    }
    return entries->value;
}

uint64_t python_dict_get(struct python *python, uint64_t dict, const char *key)
{
    struct python_text text;
    for (struct python_entries entries = python_dict_entries(python, dict);
         python_next_entry(python, &entries);) {
        python_text(python, entries.key, &text);
        if (text_equal(text.bytes, key))
            return entries.value;
    }
    return 0;
}
