#include "reader/heap/holders/scripts/lua/labels.h"

#include "share/protocol/runtimes/lua.h"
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
    string_pool_init(&walk->modules);
    string_pool_init(&walk->texts);
    vector_push(&walk->label_lists, 0);
}

void lua_labels_deinit(struct lua_walk *walk)
{
    string_pool_deinit(&walk->modules);
    string_pool_deinit(&walk->texts);
    vector_deinit(&walk->chunks);
    vector_deinit(&walk->label_lists);
    id_map_deinit(&walk->chunk_ids);
    id_map_deinit(&walk->frame_lists);
    vector_deinit(&walk->scratch);
}

void lua_note_module(struct lua_walk *walk, struct lua_value key)
{
    char text[LUA_TEXT_SIZE];
    if (key.kind == LUA_STRING)
        string_pool_add(&walk->modules, text, lua_text(&walk->reader, key.address, text, sizeof text));
}

void lua_note_name(struct lua_walk *walk, uint64_t string)
{
    char text[LUA_TEXT_SIZE];
    script_names_add(walk->names, text, lua_text(&walk->reader, string, text, sizeof text));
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

// Turns the path into the longest name under which `require` could have found it, such as "app.cache" for
// "/srv/app/cache/init.lua". Returns NULL unless such a module is loaded.
static const char *module_of(const struct lua_walk *walk, char *path)
{
    static const char *const endings[] = {".lua", "/init"};
    for (size_t i = 0; i < LENGTH(endings); i++) {
        if (text_ends_with(path, endings[i]))
            path[strlen(path) - strlen(endings[i])] = '\0';
    }
    for (char *slash; (slash = strchr(path, '/'));)
        *slash = '.';
    for (const char *name = path; *name; name++) {
        if ((name == path || name[-1] == '.') &&
            string_pool_find(&walk->modules, name, strlen(name)) != ID_NONE)
            return name;
    }
    return NULL;
}

static struct lua_chunk chunk_of(struct lua_walk *walk, uint64_t prototype)
{
    enum { LONGEST_SOURCE = 1023 };
    uint64_t source = lua_reference_at(&walk->reader, prototype + walk->reader.format->source);
    uint32_t id = id_map_intern(&walk->chunk_ids, source, (uint32_t)walk->chunks.count);
    if (id == walk->chunks.count) {
        char text[LONGEST_SOURCE + 1];
        lua_text(&walk->reader, source, text, sizeof text);
        const char *file = *text == '@' ? path_file_name(text + 1) : lua_file_of(text);
        struct lua_chunk chunk = {
            string_pool_add(&walk->texts, *file ? file : lua_file_of(""), LONGEST_SCRIPT_NAME)};
        const char *module = *text == '@' ? module_of(walk, text + 1) : NULL;
        chunk.module = module ? string_pool_add(&walk->texts, module, SIZE_MAX) : chunk.file;
        vector_push(&walk->chunks, chunk);
    }
    return walk->chunks.items[id];
}

void lua_note_prototype(struct lua_walk *walk, uint64_t prototype)
{
    char text[LUA_TEXT_SIZE];
    chunk_of(walk, prototype);
    walk->scratch.count = 0;
    walk->reader.format->local_names(&walk->reader, prototype, ALL_POSITIONS, &walk->scratch);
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

// A module that is only data leaves no code behind, and the code that has required it may be gone too.
static bool is_made_of_names(const struct lua_walk *walk, const char *text)
{
    for (size_t length; (length = strcspn(text, ".")); text += length + 1) {
        if (!script_names_have(walk->names, text, length) &&
            string_pool_find(&walk->texts, text, length) == ID_NONE)
            return false;
        if (!text[length])
            return true;
    }
    return false;
}

// A program may keep its own data in package.loaded too.
uint32_t lua_module_label(struct lua_walk *walk, struct lua_value key)
{
    char text[LUA_TEXT_SIZE];
    uint32_t block = key.kind == LUA_STRING ? lua_live_block(walk, key) : ID_NONE;
    size_t length = block == ID_NONE ? 0 : lua_text(&walk->reader, key.address, text, sizeof text);
    bool is_known =
        length && (lua_node_of(walk, block)->flags & IS_CONSTANT || is_standard_module(text) ||
                   string_pool_find(&walk->texts, text, length) != ID_NONE || is_made_of_names(walk, text));
    return is_known ? script_label(walk->graph, NO_STEPS, text) : NO_STEPS;
}

uint32_t lua_chunk_label(struct lua_walk *walk, uint64_t prototype)
{
    uint32_t module = chunk_of(walk, prototype).module;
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
    uint32_t file_id = chunk_of(walk, prototype).file;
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
