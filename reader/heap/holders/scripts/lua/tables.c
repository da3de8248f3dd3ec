#include "reader/heap/holders/scripts/lua/tables.h"

#include <string.h>

enum { BATCH = 64 };

static void prefetch_objects(const struct lua_walk *walk, const uint64_t *addresses, size_t count)
{
    uint32_t blocks[2 * BATCH];
    block_index_find_nearest(walk->graph->index, addresses, count, blocks);
    for (size_t i = 0; i < count; i++) {
        if (blocks[i] != ID_NONE) {
            machine_prefetch(lua_node_of(walk, blocks[i]));
            machine_prefetch(&walk->graph->flags[blocks[i]]);
        }
    }
}

void lua_prefetch_entries(struct lua_walk *walk, const struct lua_contents *table, uint64_t step)
{
    if (step % BATCH || step + BATCH > lua_entry_count(table))
        return;
    uint64_t addresses[2 * BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        struct lua_value key, value = walk->reader.format->entry(&walk->reader, table, step + i, &key);
        addresses[2 * i] = key.kind >= LUA_STRING ? key.address : 0;
        addresses[2 * i + 1] = value.kind >= LUA_STRING ? value.address : 0;
    }
    prefetch_objects(walk, addresses, LENGTH(addresses));
}

void lua_prefetch_lists(struct lua_walk *walk, uint64_t lists, uint64_t count, uint64_t step)
{
    if (step % BATCH || step + BATCH > count)
        return;
    uint64_t addresses[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        addresses[i] =
            lua_reference_at(&walk->reader, lists + (step + i) * walk->reader.format->reference_size);
    prefetch_objects(walk, addresses, BATCH);
}

void lua_prefetch_next_strings(struct lua_walk *walk, uint32_t block)
{
    if (block % BATCH || walk->graph->index->count - block < BATCH)
        return;
    uint64_t addresses[BATCH];
    for (uint32_t i = 0; i < BATCH; i++)
        addresses[i] = lua_node_of(walk, block + i)->kind == LUA_STRING
                           ? lua_reference_at(&walk->reader, lua_address_of(&walk->reader, block + i))
                           : 0;
    prefetch_objects(walk, addresses, BATCH);
}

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
