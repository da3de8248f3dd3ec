#include "reader/heap/holders/scripts/lua/tables.h"

#include <string.h>

struct lua_value lua_field(struct lua_walk *walk, uint32_t table, const char *name)
{
    struct lua_reader *reader = &walk->reader;
    if (table == ID_NONE || lua_node_of(walk, table)->kind != LUA_TABLE ||
        reader->format->kind_at(reader, lua_address_of(reader, table)) != LUA_TABLE)
        return (struct lua_value){0};
    const struct lua_contents *contents = lua_read_object(reader, table);
    for (uint64_t i = contents->array_size; i < lua_entry_count(contents); i++) {
        struct lua_value key, value = reader->format->entry(reader, contents, i, &key);
        if (key.kind == LUA_STRING && lua_text_is(reader, key.address, name))
            return value;
    }
    return (struct lua_value){0};
}

unsigned lua_table_mode(struct lua_walk *walk)
{
    const struct lua_contents *table = &walk->reader.contents;
    uint32_t metatable =
        table->references.count ? lua_live_block(walk, table->references.items->value) : ID_NONE;
    if (metatable == ID_NONE)
        return 0;
    struct lua_node *node = lua_node_of(walk, metatable);
    if (!(node->flags & KNOWS_MODE)) {
        char text[64] = "";
        struct lua_value mode = lua_field(walk, metatable, "__mode");
        if (mode.kind == LUA_STRING)
            lua_text(&walk->reader, mode.address, text, sizeof text);
        node->flags |=
            KNOWS_MODE | (strchr(text, 'k') ? HAS_WEAK_KEYS : 0) | (strchr(text, 'v') ? HAS_WEAK_VALUES : 0);
    }
    return node->flags & (HAS_WEAK_KEYS | HAS_WEAK_VALUES);
}
