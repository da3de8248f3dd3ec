#include "reader/heap/holders/scripts/lua/labels.h"

#include "reader/heap/holders/scripts/lua/chunks.h"
#include "reader/heap/holders/scripts/lua/tables.h"
#include "share/util/hash.h"
#include "share/util/text.h"

void lua_labels_init(struct lua_walk *walk)
{
    struct script_graph *graph = walk->graph;
    walk->labels = (__typeof__(walk->labels)){
        script_label(graph, NO_STEPS, LUA_STATE_LABEL), script_label(graph, NO_STEPS, "[Lua garbage]"),
        script_label(graph, NO_STEPS, "[Lua stack]"),   script_label(graph, NO_STEPS, "[code]"),
        script_label(graph, NO_STEPS, "[metatable]"),   script_label(graph, NO_STEPS, "[environment]"),
        script_label(graph, NO_STEPS, "[user value]"),  script_label(graph, NO_STEPS, "[upvalue]")};
    lua_chunks_init(walk);
    vector_push(&walk->label_lists, 0);
}

void lua_labels_deinit(struct lua_walk *walk)
{
    lua_chunks_deinit(walk);
    id_map_deinit(&walk->literals);
    vector_deinit(&walk->label_lists);
    id_map_deinit(&walk->frame_lists);
    vector_deinit(&walk->scratch);
}

static void note_constant(struct lua_walk *walk, struct lua_value value, bool is_name)
{
    char text[LUA_TEXT_SIZE];
    if (value.kind != LUA_STRING)
        return;
    id_map_add(&walk->literals, value.address);
    if (is_name)
        script_names_add(walk->names, text, lua_text(&walk->reader, value.address, text, sizeof text));
}

// Reads a variable's name, which is then a name in the code. Returns its length, or 0 if it is not shaped
// like one.
static size_t take_variable(struct lua_walk *walk, uint64_t address, char text[LUA_TEXT_SIZE])
{
    if (!address)
        return 0;
    script_read(walk->reader.memory, address, text, LUA_TEXT_SIZE);
    size_t length = strnlen(text, LUA_TEXT_SIZE);
    script_names_add(walk->names, text, length);
    return script_names_have(walk->names, text, length) ? length : 0;
}

// LuaJIT makes a template of the constant fields in a table's constructor.
static void note_template(struct lua_walk *walk, uint32_t block)
{
    struct lua_reader *reader = &walk->reader;
    const struct lua_contents *table = lua_read_object(reader, block);
    for (uint64_t i = 0; i < lua_entry_count(table) && reader->memory->budget; i++) {
        struct lua_value key;
        note_constant(walk, reader->format->entry(reader, table, i, &key), false);
        note_constant(walk, key, true);
    }
}

// Lua programs write data as the main function of a chunk, and load it from a string.
static bool may_be_data(struct lua_walk *walk, uint64_t prototype, uint64_t source)
{
    struct lua_reader *reader = &walk->reader;
    uint64_t length;
    return !script_u32(reader->memory, prototype + reader->format->first_line) &&
           (reader->format->kind_at(reader, source) != LUA_STRING ||
            script_u8(reader->memory, reader->format->text_of(reader, source, &length)) != '@');
}

void lua_note_prototype(struct lua_walk *walk, uint32_t block, bool is_running)
{
    struct lua_reader *reader = &walk->reader;
    uint64_t prototype = lua_address_of(reader, block);
    uint64_t source = lua_reference_at(reader, prototype + reader->format->source);
    char text[LUA_TEXT_SIZE];
    if (!is_running && may_be_data(walk, prototype, source))
        return;
    AUTO_FREE VECTOR(uint32_t) templates = {0};
    vector_for_each(reference, &lua_read_object(reader, block)->references) {
        uint32_t table =
            reference->value.kind == LUA_TABLE ? lua_live_block(walk, reference->value) : ID_NONE;
        if (table != ID_NONE)
            vector_push(&templates, table);
        else if (reference->value.address != source)
            note_constant(walk, reference->value, reference->role == ROLE_FIELD_NAME);
    }
    vector_for_each(table, &templates)
        note_template(walk, *table);
    walk->scratch.count = 0;
    reader->format->local_names(reader, prototype, ALL_POSITIONS, &walk->scratch);
    vector_for_each(name, &walk->scratch)
        take_variable(walk, *name, text);
}

uint32_t lua_key_label(struct lua_walk *walk, uint32_t block)
{
    if (block == ID_NONE || lua_node_of(walk, block)->kind != LUA_STRING)
        return walk->graph->elements;
    struct lua_node *node = lua_node_of(walk, block);
    if (!node->detail) {
        char text[LUA_TEXT_SIZE];
        size_t length = lua_text(&walk->reader, lua_address_of(&walk->reader, block), text, sizeof text);
        node->detail = 1 + script_key(walk->graph, walk->names, NO_STEPS, text, length);
    }
    return node->detail - 1;
}

// A large class or module is told from an index of data by a sample of its keys.
bool lua_is_record(struct lua_walk *walk, const struct lua_contents *table)
{
    uint32_t strings = 0, names = 0;
    for (uint64_t i = 0; table->node_count > LARGEST_RECORD && i < table->node_count; i++) {
        struct lua_value key;
        walk->reader.format->entry(&walk->reader, table, table->array_size + i, &key);
        if (key.kind != LUA_STRING)
            continue;
        names += lua_key_label(walk, lua_live_block(walk, key)) != walk->graph->elements;
        if (++strings > LARGEST_RECORD)
            return 4 * names > 3 * strings;
    }
    return true;
}

static bool is_standard_module(const char *name)
{
    static const char *const names[] = {"bit",  "bit32", "coroutine", "debug",  "ffi",   "io",  "jit",
                                        "math", "os",    "package",   "string", "table", "utf8"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        if (text_equal(name, names[i]))
            return true;
    }
    return false;
}

// A program may keep its own data in package.loaded too. A module that is only data leaves no code behind,
// and the code that has required it may be gone.
uint32_t lua_module_label(struct lua_walk *walk, struct lua_value key)
{
    char text[LUA_TEXT_SIZE];
    uint32_t block = key.kind == LUA_STRING ? lua_live_block(walk, key) : ID_NONE;
    size_t length = block == ID_NONE ? 0 : lua_text(&walk->reader, key.address, text, sizeof text);
    bool is_known =
        length &&
        (id_map_find(&walk->literals, key.address) != ID_NONE || is_standard_module(text) ||
         string_pool_find(&walk->texts, text, length) != ID_NONE || lua_is_made_of_names(walk, text));
    return is_known ? script_label(walk->graph, NO_STEPS, text) : NO_STEPS;
}

uint32_t lua_chunk_label(struct lua_walk *walk, uint64_t prototype)
{
    uint32_t module = lua_chunk_of(walk, prototype).module;
    return script_label(walk->graph, NO_STEPS, string_pool_get(&walk->texts, module));
}

static struct lua_labels list_at(const struct lua_walk *walk, uint32_t start)
{
    return (struct lua_labels){walk->label_lists.items[start], walk->label_lists.items + start + 1};
}

// Makes a list of the names in `scratch`, each as a step after `start`. Returns its place.
static uint32_t add_list(struct lua_walk *walk, uint32_t start, uint32_t unnamed)
{
    enum { MOST_VARIABLES = 256 };
    uint32_t place = (uint32_t)walk->label_lists.count,
             count = (uint32_t)MINIMUM(walk->scratch.count, MOST_VARIABLES);
    if (place > UINT32_MAX / 2)
        return 0;
    vector_push(&walk->label_lists, count);
    for (uint32_t i = 0; i < count; i++) {
        char text[LUA_TEXT_SIZE];
        size_t length = take_variable(walk, walk->scratch.items[i], text);
        vector_push(&walk->label_lists,
                    length ? script_key(walk->graph, walk->names, start, text, length) : unnamed);
    }
    return place;
}

struct lua_labels lua_upvalue_labels(struct lua_walk *walk, uint32_t prototype)
{
    struct lua_node *node = lua_node_of(walk, prototype);
    if (!node->detail) {
        walk->scratch.count = 0;
        walk->reader.format->upvalue_names(&walk->reader, lua_address_of(&walk->reader, prototype),
                                           &walk->scratch);
        node->detail = add_list(walk, NO_STEPS, walk->labels.upvalue);
    }
    return list_at(walk, node->detail);
}

// Functions have no names of their own, so a frame is named as in a recording where none is found.
static uint32_t frame_label(struct lua_walk *walk, uint64_t prototype)
{
    uint32_t line = script_u32(walk->reader.memory, prototype + walk->reader.format->first_line);
    uint32_t file_id = lua_chunk_of(walk, prototype).file;
    const char *file = string_pool_get(&walk->texts, file_id);
    AUTO_FREE char *text = line == UINT32_MAX ? must_strdup("[built-in]")
                           : line             ? must_asprintf("function@%u (%s)", line, file)
                                              : must_asprintf("main chunk (%s)", file);
    return script_label(walk->graph, NO_STEPS, text);
}

struct lua_labels lua_frame_labels(struct lua_walk *walk, const struct lua_frame *frame)
{
    uint64_t key = hash_pair(hash_pair(frame->prototype, 0), frame->position);
    uint32_t place = id_map_find(&walk->frame_lists, key);
    if (place == ID_NONE) {
        uint32_t label = frame_label(walk, frame->prototype);
        walk->scratch.count = 0;
        vector_push(&walk->scratch, 0);
        if (frame->position != ID_NONE)
            walk->reader.format->local_names(&walk->reader, frame->prototype, frame->position,
                                             &walk->scratch);
        place = id_map_intern(&walk->frame_lists, key, add_list(walk, label, label));
    }
    return list_at(walk, place);
}
