#include "reader/heap/holders/scripts/lua/describe.h"

#include "reader/heap/holders/scripts/lua/labels.h"
#include "reader/heap/holders/scripts/lua/tables.h"

// The bytes of a block that are not Lua's to interpret, or with an empty range a light userdata in it. Only
// once all garbage is known can these be told to lead to native blocks.
struct native_pointers {
    uint32_t from, label;
    struct range range;
};

struct describer {
    struct lua_walk *walk;
    struct lua_reader *reader;
    uint32_t from; // a block or SCRIPT_ROOT
    VECTOR(struct native_pointers) natives;
};

static void hold_block(struct describer *describer, uint32_t block, uint32_t label, enum hold strength)
{
    if (block == ID_NONE)
        return;
    struct lua_node *node = lua_node_of(describer->walk, block);
    if (node->flags & (IS_ROOT | HAS_HOLDER))
        return;
    node->flags |= node->flags & IS_COMMON ? HAS_HOLDER : 0;
    script_hold(describer->walk->graph, describer->from, block, label, strength);
}

static void note_pointer(struct describer *describer, struct lua_value value, uint32_t label)
{
    if (value.kind == LUA_POINTER && script_block(describer->walk->graph, value.address) != ID_NONE)
        vector_push(&describer->natives,
                    (struct native_pointers){describer->from, label, {value.address, value.address}});
}

static void hold(struct describer *describer, struct lua_value value, uint32_t label, enum hold strength)
{
    note_pointer(describer, value, label);
    hold_block(describer, lua_live_block(describer->walk, value), label, strength);
}

// Whatever a weak table does hold, it holds only for lack of another holder.
static void hold_entries(struct describer *describer, unsigned flags)
{
    struct lua_walk *walk = describer->walk;
    struct lua_reader *reader = describer->reader;
    const struct lua_contents table = reader->contents;
    unsigned mode = lua_table_mode(walk);
    bool is_record = flags & IS_ROOT || lua_is_record(walk, &table);
    uint32_t elements = flags & IS_CONSTANT ? NO_STEPS : walk->graph->elements;
    for (uint64_t i = 0; i < lua_entry_count(&table) && reader->memory->budget; i++) {
        lua_prefetch_entries(walk, &table, i);
        struct lua_value key, value = reader->format->entry(reader, &table, i, &key);
        uint32_t key_block = lua_live_block(walk, key);
        uint32_t label = is_record && elements ? lua_key_label(walk, key_block) : elements;
        bool is_key_weak = mode & HAS_WEAK_KEYS && lua_can_be_cleared(key);
        note_pointer(describer, key, label);
        // A name in the code is no part of each table that has it as a key.
        if (!is_key_weak && key_block != ID_NONE &&
            !(elements && lua_node_of(walk, key_block)->flags & IS_CONSTANT))
            hold_block(describer, key_block, elements, mode ? HOLD_GUESS : HOLD_STRONG);
        if (!(mode & HAS_WEAK_VALUES && lua_can_be_cleared(value)) &&
            !(is_key_weak && reader->format->has_ephemerons && key_block == ID_NONE))
            hold(describer, value, label,
                 mode & HAS_WEAK_VALUES ? HOLD_GUESS
                 : is_key_weak          ? HOLD_INDIRECT
                                        : HOLD_STRONG);
    }
}

struct slot_names {
    uint64_t base;
    struct lua_labels labels; // the frame's, and then its locals'
    uint64_t callee; // from 5.4 on, a function with varargs leaves a copy of itself below its frame
};

// A copy of a variable in an argument or a temporary slot is not a second holder.
static uint64_t hold_slots(struct describer *describer, uint64_t slot, uint64_t end,
                           const struct slot_names *names)
{
    struct lua_reader *reader = describer->reader;
    for (; slot < end && reader->memory->budget; slot += reader->format->slot_size) {
        uint64_t number = (slot - names->base) / reader->format->slot_size + 1;
        uint32_t label = names->labels.items[number < names->labels.count ? number : 0];
        struct lua_value value = reader->format->value_at(reader, slot);
        if (label != names->labels.items[0])
            hold(describer, value, label, HOLD_LOCAL);
        else if (value.kind != LUA_FUNCTION || value.address != names->callee)
            hold(describer, value, label, HOLD_INDIRECT);
    }
    return slot;
}

// The slots of a C function count as those of the Lua function that has called it.
static void hold_stack(struct describer *describer)
{
    struct lua_walk *walk = describer->walk;
    struct lua_reader *reader = describer->reader;
    const struct lua_contents *thread = &reader->contents;
    const struct slot_names unnamed = {0, {1, &walk->labels.stack}};
    struct slot_names names = unnamed;
    uint64_t slot = thread->stack, top = MINIMUM(thread->top, thread->limit);
    for (size_t i = thread->frames.count; i--;) {
        const struct lua_frame *frame = &thread->frames.items[i];
        names.callee = frame->function.address;
        slot = hold_slots(describer, slot, MINIMUM(frame->start, top), &names);
        if (lua_live_block(walk, (struct lua_value){frame->prototype, LUA_PROTOTYPE}) != ID_NONE) {
            names = (struct slot_names){frame->base, lua_frame_labels(walk, frame)};
            names = names.labels.count ? names : unnamed;
        }
        hold(describer, frame->function, names.labels.items[0], HOLD_INDIRECT);
    }
    slot = hold_slots(describer, slot, top, &names);
    for (; slot < thread->limit && reader->memory->budget; slot += reader->format->slot_size)
        hold(describer, reader->format->value_at(reader, slot), walk->labels.stack, HOLD_GUESS);
}

// An open upvalue is only another way to a frame's local. What many files keep in a local, they have imported
// from somewhere, so one of them stands for all and any other holder comes first.
static void hold_upvalues_value(struct describer *describer, const struct lua_node *upvalue,
                                struct lua_reference reference, uint32_t block)
{
    enum { LEAST_IMPORTS = 3, HAS_IMPORTER = UINT32_MAX };
    enum hold strength = reference.role == ROLE_OPEN ? HOLD_INDIRECT : HOLD_STRONG;
    enum lua_kind kind = reference.value.kind;
    if (upvalue->flags & IS_ROOT && block != ID_NONE && (kind == LUA_TABLE || kind == LUA_FUNCTION)) {
        struct lua_node *target = lua_node_of(describer->walk, block);
        if (target->detail == HAS_IMPORTER)
            return;
        if (target->detail >= LEAST_IMPORTS) {
            target->detail = HAS_IMPORTER;
            strength = HOLD_INDIRECT;
        }
    }
    bool is_shared = (upvalue->flags & (IS_USED_TWICE | IS_ROOT)) == IS_USED_TWICE;
    hold(describer, reference.value, is_shared ? upvalue->detail : NO_STEPS, strength);
}

// An upvalue's name labels the edge to it, unless several functions share it: the step that names those
// would then take the name's place.
static void hold_reference(struct describer *describer, const struct lua_node *node,
                           struct lua_reference reference)
{
    struct lua_walk *walk = describer->walk;
    uint32_t block = lua_live_block(walk, reference.value);
    struct lua_node target = block == ID_NONE ? (struct lua_node){0} : *lua_node_of(walk, block);
    switch (reference.role) {
    case ROLE_METATABLE:
        hold_block(describer, block, walk->labels.metatable, HOLD_INDIRECT);
        break;
    case ROLE_ENVIRONMENT:
        hold_block(describer, block, walk->labels.environment, HOLD_INDIRECT);
        break;
    case ROLE_USER_VALUE:
        hold(describer, reference.value, walk->labels.user_value, HOLD_STRONG);
        break;
    case ROLE_PROTOTYPE: // an inner function's code belongs to the code around it, while that lives
        if (!(target.flags & IS_CONSTANT))
            hold_block(describer, block, walk->labels.code, HOLD_STRONG);
        break;
    case ROLE_UPVALUE:
        hold_block(describer, block, target.flags & IS_USED_TWICE ? NO_STEPS : target.detail, HOLD_STRONG);
        break;
    case ROLE_C_UPVALUE:
        hold(describer, reference.value, walk->labels.upvalue, HOLD_STRONG);
        break;
    case ROLE_CLOSED:
    case ROLE_OPEN:
        hold_upvalues_value(describer, node, reference, block);
        break;
    case ROLE_CONSTANT:
    case ROLE_FIELD_NAME:
        hold_block(describer, block, NO_STEPS, target.kind == LUA_STRING ? HOLD_INDIRECT : HOLD_STRONG);
        break;
    case ROLE_TRACED:
        if (!(target.flags & IS_COMMON))
            hold_block(describer, block, NO_STEPS, HOLD_GUESS);
        break;
    default:
        break;
    }
}

static void claim_parts(struct describer *describer, uint32_t owner, uint32_t exception)
{
    struct script_graph *graph = describer->walk->graph;
    vector_for_each(part, &describer->reader->contents.parts) {
        if (*part != exception)
            script_part(graph, owner, graph->index->blocks[*part].start);
    }
}

// Reads the object, and takes what it has to itself.
static const struct lua_contents *claim(struct describer *describer, uint32_t block)
{
    struct lua_walk *walk = describer->walk;
    const struct lua_contents *contents = lua_read_object(describer->reader, block);
    describer->from = block;
    script_claim(walk->graph, block, walk->types[lua_node_of(walk, block)->kind]);
    claim_parts(describer, block, ID_NONE);
    if (contents->payload.start < contents->payload.end && !(lua_node_of(walk, block)->flags & IS_MAIN) &&
        edges_size(script_guesses(walk->graph, block)))
        vector_push(&describer->natives, (struct native_pointers){block, NO_STEPS, contents->payload});
    return contents;
}

// A native pointer does not keep garbage from being collected, so it is no better holder than the root for
// all garbage. Whatever garbage refers to may have been freed. But a finalizer may yet free what its pointers
// lead to.
static void claim_garbage(struct describer *describer, uint32_t block)
{
    struct lua_walk *walk = describer->walk;
    struct lua_reader *reader = describer->reader;
    const struct lua_contents *contents = claim(describer, block);
    bool is_fixed =
        lua_node_of(walk, block)->kind == LUA_STRING && reader->format->fixed &&
        script_u8(reader->memory, lua_address_of(reader, block) + reader->format->fixed) & LUA_FIXED;
    script_hold(walk->graph, SCRIPT_ROOT, block, is_fixed ? walk->labels.state : walk->labels.garbage,
                HOLD_INDIRECT);
    for (uint64_t i = 0; i < lua_entry_count(contents) && reader->memory->budget; i++) {
        struct lua_value key, value = reader->format->entry(reader, contents, i, &key);
        note_pointer(describer, key, NO_STEPS);
        note_pointer(describer, value, NO_STEPS);
    }
    vector_for_each(reference, &contents->references) {
        note_pointer(describer, reference->value, NO_STEPS);
        uint32_t upvalue = reference->role == ROLE_UPVALUE && reader->format->counts_upvalues
                               ? script_block(walk->graph, reference->value.address)
                               : ID_NONE;
        if (upvalue != ID_NONE && lua_node_of(walk, upvalue)->kind == LUA_NIL) {
            *lua_node_of(walk, upvalue) = (struct lua_node){LUA_UPVALUE, IS_GARBAGE};
            script_claim(walk->graph, upvalue, walk->types[LUA_UPVALUE]);
            script_hold(walk->graph, block, upvalue, NO_STEPS, HOLD_STRONG);
        }
    }
}

static uint64_t list_of_upvalues(const struct lua_contents *contents)
{
    vector_for_each(reference, &contents->references) {
        if (reference->role == ROLE_LIST)
            return reference->value.address;
    }
    return 0;
}

// Takes the objects of one of the collector's lists up to the next that is known. Each live object does the
// same for those after it, so the lists, which jump all over the heap, are followed only through garbage.
static void find_garbage(struct describer *describer, uint64_t first)
{
    struct lua_reader *reader = describer->reader;
    struct script_graph *graph = describer->walk->graph;
    AUTO_FREE VECTOR(uint64_t) lists = {0};
    // LuaJIT has a flag in the lowest bit of a list of strings.
    for (uint64_t object = ROUND_DOWN(first, 2); (object || lists.count) && reader->memory->budget;) {
        object = object ? object : lists.items[--lists.count];
        uint32_t block = script_block(graph, object);
        if (block != ID_NONE && reader->nodes[block].kind != LUA_NIL) {
            object = 0;
            continue;
        }
        uint64_t offset = block == ID_NONE ? UINT64_MAX : object - graph->index->blocks[block].start;
        enum lua_kind kind = offset > UINT16_MAX ? LUA_NIL : reader->format->kind_at(reader, object);
        if (kind == LUA_NIL) {
            script_damage(reader->memory, "a list of its collector's leads to no object");
            return;
        }
        reader->nodes[block] = (struct lua_node){kind, IS_GARBAGE, (uint16_t)offset};
        claim_garbage(describer, block);
        if (list_of_upvalues(&reader->contents))
            vector_push(&lists, list_of_upvalues(&reader->contents));
        object = lua_reference_at(reader, object);
    }
}

static void describe_object(struct describer *describer, uint32_t block)
{
    struct lua_reader *reader = describer->reader;
    struct lua_node node = reader->nodes[block];
    uint64_t address = lua_address_of(reader, block);
    if (node.kind == LUA_STRING && reader->format->kind_at(reader, address) != LUA_STRING) {
        script_damage(reader->memory, "an object is not of the type that a reference to it gives");
        return;
    }
    const struct lua_contents *contents = claim(describer, block);
    uint64_t upvalues = list_of_upvalues(contents);
    vector_for_each(reference, &contents->references)
        hold_reference(describer, &node, *reference);
    if (node.kind == LUA_TABLE) {
        hold_entries(describer, node.flags);
    } else if (node.kind == LUA_THREAD) {
        describer->from = node.flags & IS_MAIN ? SCRIPT_ROOT : block;
        hold_stack(describer);
        find_garbage(describer, upvalues);
    }
    if (node.kind != LUA_UPVALUE || !reader->format->counts_upvalues)
        find_garbage(describer, lua_reference_at(reader, address));
}

static void describe_state(struct describer *describer, const struct lua_state *state)
{
    struct lua_reader *reader = describer->reader;
    struct script_graph *graph = describer->walk->graph;
    const struct lua_contents *contents = lua_read_state(reader, state);
    uint64_t buckets = contents->buckets, bucket_count = contents->bucket_count;
    AUTO_FREE VECTOR(uint64_t) lists = {0};
    script_claim(graph, state->block, script_type(graph, LUA_STATE_TYPE));
    uint32_t strings = script_block(graph, buckets);
    claim_parts(describer, state->block, strings);
    if (script_claim(graph, strings, script_type(graph, LUA_STATE_TYPE)))
        script_hold(graph, state->block, strings, script_label(graph, NO_STEPS, INTERNED_STRINGS_LABEL),
                    HOLD_STRONG);
    vector_push(&describer->natives, (struct native_pointers){state->block, NO_STEPS, {0, SPACE_END}});
    vector_for_each(reference, &contents->references) {
        if (reference->role == ROLE_LIST)
            vector_push(&lists, reference->value.address);
    }
    vector_for_each(first, &lists)
        find_garbage(describer, *first);
    for (uint64_t i = 0; i < bucket_count && reader->memory->budget; i++) {
        lua_prefetch_lists(describer->walk, buckets, bucket_count, i);
        find_garbage(describer, lua_reference_at(reader, buckets + i * reader->format->reference_size));
    }
}

// The collector does not follow such pointers, so they hold none of its objects. A state or a thread only
// borrows what its host lets it point to.
static void hold_natives(struct describer *describer, const struct native_pointers *pointers)
{
    struct script_graph *graph = describer->walk->graph;
    const struct lua_node *nodes = describer->reader->nodes;
    struct lua_node from = pointers->from == SCRIPT_ROOT ? (struct lua_node){0} : nodes[pointers->from];
    bool is_light = pointers->range.start == pointers->range.end;
    enum hold strength =
        from.flags & IS_GARBAGE || (from.kind == LUA_THREAD && !is_light) ? HOLD_LAST : HOLD_GUESS;
    if (is_light) {
        uint32_t target = script_block(graph, pointers->range.start);
        if (nodes[target].kind != LUA_NIL)
            return;
        script_hold(graph, pointers->from, target, pointers->label, strength);
        // The scan cannot see LuaJIT's abbreviated pointers, and a guess does not save a block from being
        // lost.
        script_hold(graph, pointers->from, target, pointers->label, HOLD_LAST);
        return;
    }
    for_each_edge(edge, script_guesses(graph, pointers->from)) {
        uint64_t place = graph->index->blocks[pointers->from].start + edge->offset;
        if (place < pointers->range.start || place >= pointers->range.end ||
            nodes[edge->target].kind != LUA_NIL)
            continue;
        // A userdata may get its storage from LuaJIT's allocator, as a string buffer does.
        if (from.kind == LUA_USERDATA && lua_is_unclaimed(graph, edge->target))
            script_part(graph, pointers->from, graph->index->blocks[edge->target].start);
        else
            script_hold(graph, pointers->from, edge->target, pointers->label, strength);
    }
}

void lua_describe(struct lua_walk *walk)
{
    struct describer describer = {walk, &walk->reader};
    vector_for_each(state, &walk->states)
        describe_state(&describer, state);
    for (uint32_t block = 0; block < walk->graph->index->count && walk->reader.memory->budget; block++) {
        const struct lua_node *node = lua_node_of(walk, block);
        lua_prefetch_next_strings(walk, block);
        if (node->kind != LUA_NIL && node->kind != LUA_PART && !(node->flags & IS_GARBAGE))
            describe_object(&describer, block);
    }
    vector_for_each(pointers, &describer.natives)
        hold_natives(&describer, pointers);
    vector_deinit(&describer.natives);
}
