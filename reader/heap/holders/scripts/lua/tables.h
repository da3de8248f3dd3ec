// Looks into Lua's tables. These functions replace the reader's contents.
#pragma once

#include "reader/heap/holders/scripts/lua/walk.h"

static inline uint64_t lua_entry_count(const struct lua_contents *table)
{
    return table->array_size + table->node_count;
}

// A hash table's objects are scattered, and each would take several cache misses in a row. A loop over the
// entries, the lists of the table of strings or all blocks calls one of these at each step to fetch them
// together.
void lua_prefetch_entries(struct lua_walk *walk, const struct lua_contents *table, uint64_t step);
void lua_prefetch_lists(struct lua_walk *walk, uint64_t lists, uint64_t count, uint64_t step);
void lua_prefetch_next_strings(struct lua_walk *walk, uint32_t block);

// Returns the value under a short string, in a table that has been marked.
struct lua_value lua_field(struct lua_walk *walk, uint32_t table, const char *name);

// Returns HAS_WEAK_KEYS and HAS_WEAK_VALUES as they apply to the table that has just been read.
unsigned lua_table_mode(struct lua_walk *walk);

// Whether a weak table loses its entry once nothing else holds this. Strings count as plain values there.
static inline bool lua_can_be_cleared(struct lua_value value)
{
    return value.kind > LUA_STRING;
}
