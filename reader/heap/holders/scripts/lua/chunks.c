#include "reader/heap/holders/scripts/lua/chunks.h"

#include "reader/heap/holders/scripts/lua/tables.h"
#include "share/protocol/runtimes/lua.h"
#include "share/util/text.h"

enum { LONGEST_SOURCE = 1023, LONGEST_SEARCH_PATH = 8191 };

void lua_chunks_init(struct lua_walk *walk)
{
    string_pool_init(&walk->modules);
    string_pool_init(&walk->folders);
    string_pool_init(&walk->texts);
}

void lua_chunks_deinit(struct lua_walk *walk)
{
    string_pool_deinit(&walk->modules);
    string_pool_deinit(&walk->folders);
    string_pool_deinit(&walk->texts);
    vector_deinit(&walk->chunks);
    id_map_deinit(&walk->chunk_ids);
}

static void note_folders(struct lua_walk *walk, struct lua_value package)
{
    char text[LONGEST_SEARCH_PATH + 1];
    struct lua_value path = lua_field(walk, lua_live_block(walk, package), "path");
    if (path.kind != LUA_STRING)
        return;
    lua_text(&walk->reader, path.address, text, sizeof text);
    for (char *rest = text, *pattern; (pattern = strsep(&rest, ";"));)
        string_pool_add(&walk->folders, pattern, strcspn(pattern, "?"));
}

void lua_note_modules(struct lua_walk *walk, uint32_t loaded)
{
    char text[LONGEST_SCRIPT_NAME + 1];
    note_folders(walk, lua_field(walk, loaded, "package"));
    const struct lua_contents *modules = lua_read_object(&walk->reader, loaded);
    for (uint64_t i = modules->array_size; i < lua_entry_count(modules); i++) {
        struct lua_value key;
        walk->reader.format->entry(&walk->reader, modules, i, &key);
        if (key.kind == LUA_STRING)
            string_pool_add(&walk->modules, text, lua_text(&walk->reader, key.address, text, sizeof text));
    }
}

bool lua_is_made_of_names(const struct lua_walk *walk, const char *text)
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

// These are the interpreter's, Redis's and nginx's, as in "=content_by_lua(nginx.conf:12)".
static bool is_given_by_host(const char *source)
{
    static const char *const names[] = {"=stdin", "=(command line)", "@user_script", "@user_function"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        if (text_equal(source, names[i]))
            return true;
    }
    const char *directive = strstr(source, "_by_lua");
    return *source == '=' && directive && directive < source + 1 + script_word_length(source + 1);
}

// A module's file may be gone, or on another machine. Its folder in package.path then stands for it.
static bool is_file(const struct lua_walk *walk, const char *path, size_t module_start)
{
    return (module_start && string_pool_find(&walk->folders, path, module_start) != ID_NONE) ||
           script_file_exists(walk->files, path);
}

static struct lua_chunk name_chunk(struct lua_walk *walk, uint64_t string)
{
    char source[LONGEST_SOURCE + 1], dotted[LONGEST_SOURCE + 1];
    size_t length = lua_text(&walk->reader, string, source, sizeof source);
    bool is_path = *source == '@';
    const char *module = is_path ? module_of(walk, memcpy(dotted, source + 1, length)) : NULL;
    const char *file = is_path ? path_file_name(source + 1) : lua_file_of(source);
    bool is_known = id_map_find(&walk->literals, string) != ID_NONE || is_given_by_host(source) ||
                    (is_path && is_file(walk, source + 1, module ? (size_t)(module - dotted) : 0));
    if (!is_known && module && lua_is_made_of_names(walk, module))
        file = module;
    else if (!is_known || !*file)
        file = module = lua_file_of("");
    uint32_t id = string_pool_add(&walk->texts, file, LONGEST_SCRIPT_NAME);
    return (struct lua_chunk){id, module ? string_pool_add(&walk->texts, module, SIZE_MAX) : id};
}

struct lua_chunk lua_chunk_of(struct lua_walk *walk, uint64_t prototype)
{
    uint64_t source = lua_reference_at(&walk->reader, prototype + walk->reader.format->source);
    uint32_t id = id_map_intern(&walk->chunk_ids, source, (uint32_t)walk->chunks.count);
    if (id == walk->chunks.count)
        vector_push(&walk->chunks, name_chunk(walk, source));
    return walk->chunks.items[id];
}
