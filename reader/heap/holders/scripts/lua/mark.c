#include "reader/heap/holders/scripts/lua/mark.h"

#include "reader/heap/holders/scripts/lua/chunks.h"
#include "reader/heap/holders/scripts/lua/labels.h"
#include "reader/heap/holders/scripts/lua/tables.h"

struct ephemeron {
    struct lua_value key, value;
};

struct marker {
    struct lua_walk *walk;
    struct lua_reader *reader;
    VECTOR(struct ephemeron) waiting; // for their keys to be marked
    range_list stale; // the slots above the tops of the stacks
    VECTOR(uint32_t) prototypes, module_tables;
    struct id_map running; // the addresses of prototypes
};

// The object is not read yet, since it may be far away. Returns its block, or ID_NONE.
static uint32_t mark(struct marker *marker, struct lua_value value)
{
    if (value.kind < LUA_STRING)
        return ID_NONE;
    struct script_graph *graph = marker->walk->graph;
    uint32_t block = script_block(graph, value.address);
    uint64_t offset = block == ID_NONE ? UINT64_MAX : value.address - graph->index->blocks[block].start;
    if (offset > UINT16_MAX) {
        script_damage(marker->reader->memory, "a reference leads to no block");
        return ID_NONE;
    }
    struct lua_node *node = lua_node_of(marker->walk, block);
    if (node->kind == LUA_NIL) {
        *node = (struct lua_node){value.kind, .offset = (uint16_t)offset};
        if (value.kind != LUA_STRING)
            script_queue(graph, value.address, value.kind);
    }
    if (node->kind == value.kind && node->offset == offset)
        return block;
    // LuaJIT's empty string lies in its state's block.
    if (value.kind != LUA_STRING || !(node->flags & IS_MAIN))
        script_damage(marker->reader->memory, "two references disagree about an object");
    return ID_NONE;
}

// A stack may have stale slots.
static void mark_if_sound(struct marker *marker, struct lua_value value)
{
    if (lua_is_sound(marker->reader, value) &&
        lua_node_of(marker->walk, script_block(marker->walk->graph, value.address))->kind == LUA_NIL)
        mark(marker, value);
}

// Each text is one object, so the short ones in the code are shared by whatever has the same.
static void mark_constant(struct marker *marker, struct lua_value value)
{
    enum { LONGEST_COMMON = 40 };
    uint32_t block = mark(marker, value);
    if (block == ID_NONE)
        return;
    uint64_t length = UINT64_MAX;
    if (value.kind == LUA_STRING)
        marker->reader->format->text_of(marker->reader, value.address, &length);
    lua_node_of(marker->walk, block)->flags |= IS_CONSTANT | (length <= LONGEST_COMMON ? IS_COMMON : 0);
}

static void mark_entries(struct marker *marker, uint32_t block)
{
    struct lua_reader *reader = marker->reader;
    const struct lua_contents table = reader->contents;
    unsigned mode = lua_table_mode(marker->walk);
    bool is_template = lua_node_of(marker->walk, block)->flags & IS_CONSTANT;
    for (uint64_t i = 0; i < lua_entry_count(&table) && reader->memory->budget; i++) {
        lua_prefetch_entries(marker->walk, &table, i);
        struct lua_value key, value = reader->format->entry(reader, &table, i, &key);
        bool is_key_weak = mode & HAS_WEAK_KEYS && lua_can_be_cleared(key);
        if (is_template) {
            mark_constant(marker, key);
            mark_constant(marker, value);
            continue;
        }
        if (!is_key_weak)
            mark(marker, key);
        if (value.kind < LUA_STRING || (mode & HAS_WEAK_VALUES && lua_can_be_cleared(value)))
            continue;
        if (is_key_weak && reader->format->has_ephemerons)
            vector_push(&marker->waiting, (struct ephemeron){key, value});
        else
            mark(marker, value);
    }
}

static void count_use(struct lua_node *node)
{
    node->flags |= node->flags & IS_USED ? IS_USED_TWICE : IS_USED;
}

static void mark_references(struct marker *marker)
{
    struct lua_walk *walk = marker->walk;
    struct lua_labels upvalues = {0};
    uint32_t number = 0;
    vector_for_each(reference, &marker->reader->contents.references) {
        enum lua_role role = reference->role;
        if (role == ROLE_CONSTANT || role == ROLE_FIELD_NAME) {
            mark_constant(marker, reference->value);
        } else if (role == ROLE_TRACED || role == ROLE_OPEN) {
            mark_if_sound(marker, reference->value);
        } else if (role != ROLE_LIST) {
            uint32_t block = mark(marker, reference->value);
            if (block != ID_NONE && (role == ROLE_PROTOTYPE || role == ROLE_UPVALUE))
                count_use(lua_node_of(walk, block));
            if (block != ID_NONE && role == ROLE_PROTOTYPE)
                upvalues = lua_upvalue_labels(walk, block);
            if (block != ID_NONE && role == ROLE_UPVALUE)
                lua_node_of(walk, block)->detail =
                    number < upvalues.count ? upvalues.items[number] : walk->labels.upvalue;
            number += role == ROLE_UPVALUE;
        }
    }
}

static void mark_slots(struct marker *marker, struct range slots)
{
    struct lua_reader *reader = marker->reader;
    for (uint64_t slot = slots.start; slot < slots.end && reader->memory->budget;
         slot += reader->format->slot_size)
        mark_if_sound(marker, reader->format->value_at(reader, slot));
}

static void visit(struct marker *marker, uint32_t block)
{
    struct lua_reader *reader = marker->reader;
    struct lua_node *node = lua_node_of(marker->walk, block);
    struct lua_value object = {lua_address_of(reader, block), node->kind};
    if (!lua_is_sound(reader, object)) {
        script_damage(reader->memory, "an object is not of the type that a reference to it gives");
        *node = (struct lua_node){0};
        return;
    }
    const struct lua_contents *contents = lua_read_object(reader, block);
    mark_references(marker);
    uint64_t top = MAXIMUM(contents->stack, MINIMUM(contents->top, contents->limit));
    mark_slots(marker, (struct range){contents->stack, top});
    if (top < contents->limit)
        vector_push(&marker->stale, (struct range){top, contents->limit});
    vector_for_each(frame, &contents->frames) {
        mark_if_sound(marker, frame->function);
        id_map_add(&marker->running, frame->prototype);
    }
    if (object.kind == LUA_PROTOTYPE)
        vector_push(&marker->prototypes, block);
    else if (object.kind == LUA_TABLE)
        mark_entries(marker, block);
}

// Returns true if a key has been marked since the last call.
static bool mark_ephemerons(struct marker *marker)
{
    size_t kept = 0, count = marker->waiting.count;
    vector_for_each(entry, &marker->waiting) {
        if (lua_live_block(marker->walk, entry->key) == ID_NONE)
            marker->waiting.items[kept++] = *entry;
        else
            mark(marker, entry->value);
    }
    marker->waiting.count = kept;
    return kept < count && script_spend(marker->reader->memory, count);
}

static void mark_state(struct marker *marker, const struct lua_state *state)
{
    struct lua_walk *walk = marker->walk;
    struct lua_reader *reader = marker->reader;
    uint32_t registry = ID_NONE;
    const struct lua_contents *contents = lua_read_state(reader, state);
    vector_for_each(reference, &contents->references) {
        if (reference->role == ROLE_REGISTRY)
            registry = mark(marker, reference->value);
    }
    mark_references(marker);
    struct lua_value loaded = lua_field(walk, registry, "_LOADED");
    uint32_t block =
        loaded.kind == LUA_TABLE && lua_is_sound(reader, loaded) ? mark(marker, loaded) : ID_NONE;
    if (block != ID_NONE)
        vector_push(&marker->module_tables, block);
}

static void mark_queued(struct marker *marker)
{
    do {
        for (struct script_object object; script_next(marker->walk->graph, &object);)
            visit(marker, object.block);
    } while (mark_ephemerons(marker));
}

// Only the first `count` prototypes are surely alive.
static void note_names(struct marker *marker, size_t count)
{
    struct lua_walk *walk = marker->walk;
    for (size_t i = 0; i < count; i++) {
        uint32_t block = marker->prototypes.items[i];
        lua_note_prototype(walk, block,
                           id_map_find(&marker->running, lua_address_of(marker->reader, block)) != ID_NONE);
    }
    vector_for_each(table, &marker->module_tables)
        lua_note_modules(walk, *table);
    for (size_t i = 0; i < count; i++)
        lua_chunk_of(walk, lua_address_of(marker->reader, marker->prototypes.items[i]));
}

void lua_mark(struct lua_walk *walk)
{
    struct marker marker = {walk, &walk->reader};
    vector_for_each(state, &walk->states) {
        mark(&marker, (struct lua_value){state->main, LUA_THREAD});
        lua_node_of(walk, state->block)->flags |= IS_ROOT | IS_MAIN;
    }
    vector_for_each(state, &walk->states)
        mark_state(&marker, state);
    mark_queued(&marker);
    size_t live_prototypes = marker.prototypes.count;
    for (size_t done = 0; done < marker.stale.count; done++) {
        mark_slots(&marker, marker.stale.items[done]);
        mark_queued(&marker);
    }
    note_names(&marker, live_prototypes);
    vector_deinit(&marker.waiting);
    vector_deinit(&marker.stale);
    vector_deinit(&marker.prototypes);
    vector_deinit(&marker.module_tables);
    id_map_deinit(&marker.running);
    // The edges will need the memory.
    object_queue_deinit(&walk->graph->queue);
}
