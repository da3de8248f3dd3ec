// Describes Lua's objects in terms that suit every version. puc.c and luajit.c each supply a `lua_format`,
// and the rest of this folder knows no layout.
#pragma once

#include "reader/heap/holders/scripts/runtime.h"

enum lua_kind {
    LUA_NIL,
    LUA_PLAIN, // a number, a boolean or a bare C function
    LUA_POINTER, // a light userdata
    LUA_STRING, // the first kind of object
    LUA_TABLE,
    LUA_FUNCTION,
    LUA_USERDATA,
    LUA_CDATA,
    LUA_THREAD,
    LUA_PROTOTYPE,
    LUA_UPVALUE,
    LUA_TRACE,
    LUA_PART, // an array that belongs to one object
    LUA_KINDS,
};

struct lua_value {
    uint64_t address;
    enum lua_kind kind;
};

// How an object refers to a value.
enum lua_role {
    ROLE_METATABLE,
    ROLE_ENVIRONMENT,
    ROLE_USER_VALUE,
    ROLE_PROTOTYPE,
    ROLE_UPVALUE, // of a Lua function; these come in order, after the prototype
    ROLE_C_UPVALUE,
    ROLE_CLOSED, // an upvalue's own value
    ROLE_OPEN, // an upvalue's value that is still on a stack
    ROLE_CONSTANT, // also an inner function, or a name in the debug data
    ROLE_FIELD_NAME, // a constant with which the code indexes a table
    ROLE_TRACED, // what a JIT trace depends on
    ROLE_LIST, // the first of a list of objects, which holds nothing
    ROLE_REGISTRY,
    ROLE_GLOBALS,
    ROLE_INTERNAL, // whatever else a state holds
};

struct lua_reference {
    struct lua_value value;
    enum lua_role role;
};

struct lua_frame {
    uint64_t start, base; // its function's slot, and its first local's
    struct lua_value function;
    uint64_t prototype; // 0 unless a Lua function runs in it
    uint32_t position; // of the running instruction, or ID_NONE
};

// All that one object, or one state, holds. Whatever does not apply is empty.
struct lua_contents {
    VECTOR(struct lua_reference) references;
    VECTOR(uint32_t) parts; // blocks
    struct range payload; // may point to native blocks
    // A table's entries are numbered with those of the array first.
    uint64_t array, array_size, nodes, node_count;
    // A thread's slots are in use up to `top`, and may be up to `limit`.
    uint64_t stack, top, limit;
    VECTOR(struct lua_frame) frames; // the innermost first
    uint64_t buckets, bucket_count; // a state's lists of strings, if they are on no other list
};

// What is known of a block.
struct lua_node {
    uint16_t kind : 4; // LUA_NIL if it is not Lua's
    uint16_t flags : 12; // see walk.h
    uint16_t offset; // of the object in the block
    uint32_t detail; // a part's owner; see walk.h for the other kinds
};

struct lua_state {
    const struct lua_format *format;
    uint32_t block;
    uint64_t main, global; // its main thread, and its global_State
};

// The upper half of the addresses that LuaJIT abbreviates by a number in its light userdata.
struct lua_segment {
    uint32_t number, upper;
};

struct lua_reader {
    const struct lua_format *format;
    struct script_memory *memory;
    struct script_graph *graph;
    struct lua_node *nodes; // by block
    VECTOR(struct lua_segment) segments; // of all states
    uint32_t owner; // the block whose object is being read
    struct lua_contents contents;
};

// The addresses of C strings, or 0 where a name is missing.
typedef VECTOR(uint64_t) lua_names;

enum { ALL_POSITIONS = ID_NONE - 1 };
enum { LUA_FIXED = 0x20 };

struct lua_format {
    uint8_t reference_size, slot_size;
    uint8_t source, first_line; // offsets in a prototype
    uint8_t fixed; // the offset of the byte in which LUA_FIXED marks a string that is never collected, or 0
    bool has_ephemerons; // a table with weak keys holds a value only while something else holds its key
    bool counts_upvalues; // they have no header and are on no list, so even garbage keeps its own

    struct lua_value (*value_at)(struct lua_reader *reader, uint64_t place);
    // Returns what the header at the address says, or LUA_NIL.
    enum lua_kind (*kind_at)(struct lua_reader *reader, uint64_t object);
    // Returns the address of a string's bytes.
    uint64_t (*text_of)(struct lua_reader *reader, uint64_t string, uint64_t *length);
    // These two add to the reader's contents.
    void (*read_object)(struct lua_reader *reader, struct lua_value object);
    void (*read_state)(struct lua_reader *reader, const struct lua_state *state);
    // Returns an entry's value, and sets the key unless that is nil.
    struct lua_value (*entry)(struct lua_reader *reader, const struct lua_contents *table, uint64_t index,
                              struct lua_value *key);
    void (*upvalue_names)(struct lua_reader *reader, uint64_t prototype, lua_names *names);
    // Lists the locals that are active at a position, by slot, or those of ALL_POSITIONS.
    void (*local_names)(struct lua_reader *reader, uint64_t prototype, uint32_t position, lua_names *names);
};

// These fill in the reader's contents, and return them.
const struct lua_contents *lua_read_object(struct lua_reader *reader, uint32_t block);
const struct lua_contents *lua_read_state(struct lua_reader *reader, const struct lua_state *state);
void lua_reader_deinit(struct lua_reader *reader);

static inline uint64_t lua_address_of(const struct lua_reader *reader, uint32_t block)
{
    return reader->graph->index->blocks[block].start + reader->nodes[block].offset;
}

static inline uint64_t lua_reference_at(struct lua_reader *reader, uint64_t place)
{
    return reader->format->reference_size == WORD_SIZE ? script_word(reader->memory, place)
                                                       : script_u32(reader->memory, place);
}

// Whether the value is an object in a block, and its header agrees.
bool lua_is_sound(struct lua_reader *reader, struct lua_value value);

// Copies a string. Returns its length, or 0 if it is no string, has a NUL or does not fit.
size_t lua_text(struct lua_reader *reader, uint64_t string, char *text, size_t size);
bool lua_text_is(struct lua_reader *reader, uint64_t string, const char *text);

// The rest is for the formats.

static inline void lua_add(struct lua_reader *reader, struct lua_value value, enum lua_role role)
{
    vector_push(&reader->contents.references, (struct lua_reference){value, role});
}

// Adds the object to which the reference at `place` leads, unless that is null.
void lua_add_at(struct lua_reader *reader, uint64_t place, enum lua_kind kind, enum lua_role role);

// Takes an array that lies in the object's own block, or in one that is then a part of it. Returns `count`,
// or 0 if there is no room for so many items.
uint64_t lua_take_array(struct lua_reader *reader, uint64_t address, uint64_t count, uint64_t item_size);

// Takes a block that the object may or may not have to itself. Returns false if it has not.
bool lua_take_block(struct lua_reader *reader, uint64_t address);
