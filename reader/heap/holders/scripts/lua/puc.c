#include "reader/heap/holders/scripts/lua/puc.h"

// What all versions have in common.
enum { TYPE_AT = 8, MARKS_AT = 9, TAG_AT = 8, SLOT = 16, INSTRUCTION = 4, BASIC_TYPES = 9 };
enum { TOP_AT = 16, LENGTH_AT = 16, TEXT_AT = 24, CALLER_AT = 16, CALLEE_AT = 24, UPVALUE_DESCRIPTION = 16 };
enum { LOCAL_SIZE = 16, LOCAL_START_AT = 8, LOCAL_END_AT = 12 };
enum { TYPE_BITS = 0xf, VARIANT_BITS = 0x30, VARIANT_ONE = 0x10 };
enum { TYPE_POINTER = 2, TYPE_STRING = 4, TYPE_TABLE, TYPE_FUNCTION, TYPE_USERDATA, TYPE_THREAD };

// Each number but the first is an offset, or 0 where the version lacks the member.
struct puc_table {
    uint8_t node_bits, metatable, array, nodes, array_size;
};

struct puc_array {
    uint8_t items, count; // the offsets of its address and its length
};

struct puc_layout {
    struct lua_format format;
    uint8_t minor;
    struct puc_table table;
    struct {
        uint8_t size, key, key_tag;
    } node;
    struct {
        uint8_t count, prototype; // the upvalues follow the prototype, or the C function in its place
    } function;
    struct {
        struct puc_array constants, code, inner, upvalues, locals;
        uint8_t lines, absolute_lines;
    } prototype;
    struct {
        uint8_t global, frame, stack, open_upvalues; // `stack` follows the stack's end
    } thread;
    struct {
        uint8_t function, base, instruction; // the frame's top follows `function`
    } frame;
    struct {
        uint16_t strings, registry, main, event_names, metatables, fixed, lists[3], buffer;
    } global;
};

static const struct puc_layout *layout_of(const struct lua_reader *reader)
{
    return (const struct puc_layout *)reader->format;
}

static struct lua_value tagged(const struct lua_reader *reader, uint64_t word, uint8_t tag)
{
    static const enum lua_kind kinds[] = {LUA_NIL,   LUA_PLAIN,    LUA_POINTER,  LUA_PLAIN, LUA_STRING,
                                          LUA_TABLE, LUA_FUNCTION, LUA_USERDATA, LUA_THREAD};
    uint8_t type = tag & TYPE_BITS;
    bool is_bare = layout_of(reader)->minor > 1 && type == TYPE_FUNCTION && tag & VARIANT_ONE;
    return (struct lua_value){word, type < LENGTH(kinds) && !is_bare ? kinds[type] : LUA_PLAIN};
}

static uint8_t byte_at(struct lua_reader *reader, uint64_t place)
{
    return (uint8_t)(script_word(reader->memory, ROUND_DOWN(place, WORD_SIZE)) >> place % WORD_SIZE * 8);
}

static struct lua_value value_at(struct lua_reader *reader, uint64_t place)
{
    return tagged(reader, script_word(reader->memory, place), byte_at(reader, place + TAG_AT));
}

static enum lua_kind kind_at(struct lua_reader *reader, uint64_t object)
{
    uint8_t tag = byte_at(reader, object + TYPE_AT), type = tag & TYPE_BITS;
    if (object % WORD_SIZE || tag & ~(TYPE_BITS | VARIANT_BITS) || type < TYPE_STRING ||
        type > TYPE_THREAD + 2)
        return LUA_NIL;
    if (type <= TYPE_THREAD)
        return tagged(reader, 0, type).kind;
    // The two have changed places in 5.4.
    return (type == TYPE_THREAD + 1) == (layout_of(reader)->minor < 4) ? LUA_PROTOTYPE : LUA_UPVALUE;
}

enum { SHORT_LENGTH_AT = 11 };

static uint64_t text_of(struct lua_reader *reader, uint64_t string, uint64_t *length)
{
    uint8_t minor = layout_of(reader)->minor;
    bool is_long = byte_at(reader, string + TYPE_AT) & VARIANT_ONE;
    *length = is_long || minor < 3 ? script_word(reader->memory, string + LENGTH_AT)
                                   : byte_at(reader, string + SHORT_LENGTH_AT);
    return is_long && minor == 5 ? script_word(reader->memory, string + TEXT_AT) : string + TEXT_AT;
}

// From 5.5 on, a long string may own a block that has its text.
static void read_string(struct lua_reader *reader, uint64_t string)
{
    enum { OWNS_TEXT = (uint8_t)-3 };
    if (layout_of(reader)->minor == 5 && byte_at(reader, string + SHORT_LENGTH_AT) == OWNS_TEXT)
        lua_take_block(reader, script_word(reader->memory, string + TEXT_AT));
}

static uint64_t node_count(struct lua_reader *reader, uint64_t table)
{
    return (uint64_t)1 << byte_at(reader, table + layout_of(reader)->table.node_bits) % 64;
}

static void read_table(struct lua_reader *reader, uint64_t table)
{
    enum { FLAGS_AT = 10, HAS_OTHER_SIZE = 0x80 };
    const struct puc_layout *at = layout_of(reader);
    struct lua_contents *contents = &reader->contents;
    lua_add_at(reader, table + at->table.metatable, LUA_TABLE, ROLE_METATABLE);
    contents->array = script_word(reader->memory, table + at->table.array);
    uint64_t size = script_u32(reader->memory, table + at->table.array_size);
    // 5.4 may keep a hint for `#` in place of the size, which is then the next power of 2.
    if (at->minor == 4 && size > 1 && byte_at(reader, table + FLAGS_AT) & HAS_OTHER_SIZE)
        size = (uint64_t)2 << (63 - __builtin_clzll(size - 1));
    // 5.5 has the values before that address, and their tags after it.
    contents->array_size =
        at->minor == 5 ? lua_take_array(reader, contents->array - size * WORD_SIZE, size, WORD_SIZE + 1)
                       : lua_take_array(reader, contents->array, size, SLOT);
    // Tables without nodes share a static one.
    contents->nodes = script_word(reader->memory, table + at->table.nodes);
    size = node_count(reader, table);
    if (size > 1 || script_room(reader->graph, contents->nodes))
        contents->node_count = lua_take_array(reader, contents->nodes, size, at->node.size);
}

static struct lua_value entry(struct lua_reader *reader, const struct lua_contents *table, uint64_t index,
                              struct lua_value *key)
{
    const struct puc_layout *at = layout_of(reader);
    *key = (struct lua_value){0, LUA_PLAIN};
    if (index < table->array_size && at->minor == 5)
        return tagged(reader, script_word(reader->memory, table->array - (index + 1) * WORD_SIZE),
                      byte_at(reader, table->array + sizeof(uint32_t) + index));
    if (index < table->array_size)
        return value_at(reader, table->array + index * SLOT);
    uint64_t node = table->nodes + (index - table->array_size) * at->node.size;
    struct lua_value value = value_at(reader, node);
    if (value.kind != LUA_NIL)
        *key = tagged(reader, script_word(reader->memory, node + at->node.key),
                      byte_at(reader, node + at->node.key_tag));
    return value;
}

static bool is_c_function(struct lua_reader *reader, uint64_t function)
{
    enum { IS_C_AT = 10 };
    return layout_of(reader)->minor == 1 ? byte_at(reader, function + IS_C_AT)
                                         : byte_at(reader, function + TYPE_AT) & VARIANT_BITS;
}

static void read_function(struct lua_reader *reader, uint64_t function)
{
    const struct puc_layout *at = layout_of(reader);
    uint64_t prototype = function + at->function.prototype, first = prototype + WORD_SIZE;
    bool is_c = is_c_function(reader, function);
    uint64_t count = lua_take_array(reader, first, byte_at(reader, function + at->function.count),
                                    is_c ? SLOT : WORD_SIZE);
    if (at->minor == 1)
        lua_add_at(reader, prototype - WORD_SIZE, LUA_TABLE, ROLE_ENVIRONMENT);
    if (!is_c)
        lua_add_at(reader, prototype, LUA_PROTOTYPE, ROLE_PROTOTYPE);
    for (uint64_t i = 0; i < count; i++) {
        if (is_c)
            lua_add(reader, value_at(reader, first + i * SLOT), ROLE_C_UPVALUE);
        else
            lua_add_at(reader, first + i * WORD_SIZE, LUA_UPVALUE, ROLE_UPVALUE);
    }
}

static void read_upvalue(struct lua_reader *reader, uint64_t upvalue)
{
    enum { OWN_VALUE_REACH = 24 };
    uint64_t place = script_word(reader->memory, upvalue + (reader->format->counts_upvalues ? 0 : 16));
    lua_add(reader, value_at(reader, place), place - upvalue <= OWN_VALUE_REACH ? ROLE_CLOSED : ROLE_OPEN);
}

static void read_userdata(struct lua_reader *reader, uint64_t userdata)
{
    enum { COUNT_AT = 10, HEADER = 40, BARE_HEADER = 32 };
    uint8_t minor = layout_of(reader)->minor;
    uint64_t payload = userdata + HEADER, length_at = minor < 3 ? 32 : minor == 3 ? 24 : 16;
    lua_add_at(reader, userdata + (minor < 4 ? 16 : 24), LUA_TABLE, ROLE_METATABLE);
    if (minor < 3) {
        lua_add_at(reader, userdata + 24, LUA_TABLE, ROLE_USER_VALUE);
    } else if (minor == 3) {
        lua_add(
            reader,
            tagged(reader, script_word(reader->memory, userdata + 32), byte_at(reader, userdata + COUNT_AT)),
            ROLE_USER_VALUE);
    } else {
        uint64_t count =
            lua_take_array(reader, payload, (uint16_t)script_u32(reader->memory, userdata + COUNT_AT), SLOT);
        for (uint64_t i = 0; i < count; i++)
            lua_add(reader, value_at(reader, payload + i * SLOT), ROLE_USER_VALUE);
        payload = count ? payload + count * SLOT : userdata + BARE_HEADER;
    }
    reader->contents.payload =
        (struct range){payload, payload + script_word(reader->memory, userdata + length_at)};
}

// Returns the number of the constant with which an instruction indexes a table, or ID_NONE.
static uint32_t field_of(uint8_t minor, uint32_t instruction)
{
    if (minor >= 4) {
        enum { GETTABUP = 11, GETFIELD = 14, SETTABUP, SETFIELD = 18, SELF = 20, IS_CONSTANT = 1 << 15 };
        uint32_t opcode = instruction & 0x7f;
        if (opcode == GETTABUP || opcode == GETFIELD ||
            (opcode == SELF && (minor == 5 || instruction & IS_CONSTANT)))
            return instruction >> 24;
        return opcode == SETTABUP || opcode == SETFIELD ? instruction >> 16 & 0xff : ID_NONE;
    }
    // Each of these is a set of opcodes: GETGLOBAL and SETGLOBAL; GETTABUP, GETTABLE and SELF; SETTABUP and
    // SETTABLE.
    uint64_t globals = minor == 1 ? 1 << 5 | 1 << 7 : 0;
    uint64_t reads = minor == 1 ? 1 << 6 | 1 << 11 : 1 << 6 | 1 << 7 | 1 << 12;
    uint64_t writes = minor == 1 ? 1 << 9 : 1 << 8 | 1 << 10;
    enum { IS_CONSTANT = 0x100 };
    uint64_t opcode = (uint64_t)1 << (instruction & 0x3f);
    uint32_t operand = opcode & reads ? instruction >> 14 : opcode & writes ? instruction >> 23 : 0;
    return opcode & globals ? instruction >> 14 : operand & IS_CONSTANT ? operand & 0xff : ID_NONE;
}

struct span {
    uint64_t start, count;
};

static struct span span_of(struct lua_reader *reader, uint64_t prototype, struct puc_array array,
                           size_t item_size)
{
    uint64_t start = script_word(reader->memory, prototype + array.items);
    uint64_t count = script_u32(reader->memory, prototype + array.count);
    return (struct span){start, count <= script_room(reader->graph, start) / item_size ? count : 0};
}

static struct span take_span(struct lua_reader *reader, uint64_t prototype, struct puc_array array,
                             size_t item_size)
{
    uint64_t start = script_word(reader->memory, prototype + array.items);
    return (struct span){
        start, lua_take_array(reader, start, script_u32(reader->memory, prototype + array.count), item_size)};
}

static void add_pointers(struct lua_reader *reader, uint64_t prototype, struct puc_array array,
                         size_t item_size, enum lua_kind kind)
{
    struct span span = take_span(reader, prototype, array, item_size);
    for (uint64_t i = 0; i < span.count; i++)
        lua_add_at(reader, span.start + i * item_size, kind, ROLE_CONSTANT);
}

static size_t upvalue_size(const struct puc_layout *at)
{
    return at->minor == 1 ? WORD_SIZE : UPVALUE_DESCRIPTION;
}

static void read_prototype(struct lua_reader *reader, uint64_t prototype)
{
    const struct puc_layout *at = layout_of(reader);
    struct span constants = take_span(reader, prototype, at->prototype.constants, SLOT);
    for (uint64_t i = 0; i < constants.count; i++)
        lua_add(reader, value_at(reader, constants.start + i * SLOT), ROLE_CONSTANT);
    // 5.5 may leave the code and its lines in the host's buffer.
    struct span code = span_of(reader, prototype, at->prototype.code, INSTRUCTION);
    code.count = lua_take_block(reader, code.start) ? code.count : 0;
    for (uint64_t i = 0; i < code.count; i++) {
        uint32_t field = field_of(at->minor, script_u32(reader->memory, code.start + i * INSTRUCTION));
        if (field < constants.count)
            reader->contents.references.items[field].role = ROLE_FIELD_NAME;
    }
    lua_take_block(reader, script_word(reader->memory, prototype + at->prototype.lines));
    if (at->prototype.absolute_lines)
        lua_take_block(reader, script_word(reader->memory, prototype + at->prototype.absolute_lines));
    add_pointers(reader, prototype, at->prototype.inner, WORD_SIZE, LUA_PROTOTYPE);
    add_pointers(reader, prototype, at->prototype.upvalues, upvalue_size(at), LUA_STRING);
    add_pointers(reader, prototype, at->prototype.locals, LOCAL_SIZE, LUA_STRING);
    lua_add_at(reader, prototype + at->format.source, LUA_STRING, ROLE_CONSTANT);
}

static uint64_t name_at(struct lua_reader *reader, uint64_t place)
{
    uint64_t string = script_word(reader->memory, place), length;
    return string && kind_at(reader, string) == LUA_STRING ? text_of(reader, string, &length) : 0;
}

static void upvalue_names(struct lua_reader *reader, uint64_t prototype, lua_names *names)
{
    const struct puc_layout *at = layout_of(reader);
    struct span span = span_of(reader, prototype, at->prototype.upvalues, upvalue_size(at));
    for (uint64_t i = 0; i < MINIMUM(span.count, UINT8_MAX); i++)
        vector_push(names, name_at(reader, span.start + i * upvalue_size(at)));
}

static void local_names(struct lua_reader *reader, uint64_t prototype, uint32_t position, lua_names *names)
{
    struct span span = span_of(reader, prototype, layout_of(reader)->prototype.locals, LOCAL_SIZE);
    for (uint64_t i = 0; i < span.count && reader->memory->budget; i++) {
        uint64_t local = span.start + i * LOCAL_SIZE;
        if (position == ALL_POSITIONS || (script_u32(reader->memory, local + LOCAL_START_AT) <= position &&
                                          position < script_u32(reader->memory, local + LOCAL_END_AT)))
            vector_push(names, name_at(reader, local));
    }
}

// `next` is the frame's next instruction.
static void add_frame(struct lua_reader *reader, uint64_t record, uint64_t next)
{
    const struct puc_layout *at = layout_of(reader);
    struct lua_contents *contents = &reader->contents;
    struct lua_frame frame = {script_word(reader->memory, record + at->frame.function), .position = ID_NONE};
    if (frame.start < contents->stack || frame.start >= contents->limit)
        return;
    frame.function = value_at(reader, frame.start);
    frame.base = at->minor < 4 ? script_word(reader->memory, record + at->frame.base) : frame.start + SLOT;
    if (frame.function.kind == LUA_FUNCTION && lua_is_sound(reader, frame.function) &&
        !is_c_function(reader, frame.function.address)) {
        frame.prototype = script_word(reader->memory, frame.function.address + at->function.prototype);
        struct span code = span_of(reader, frame.prototype, at->prototype.code, INSTRUCTION);
        uint64_t done = (next - code.start) / INSTRUCTION;
        frame.position = done <= code.count ? (uint32_t)(done - (done > 0)) : ID_NONE;
        // A Lua function that is running does not keep the thread's top up to date.
        if (!contents->frames.count)
            contents->top =
                MAXIMUM(contents->top, script_word(reader->memory, record + at->frame.function + WORD_SIZE));
    }
    vector_push(&contents->frames, frame);
}

// 5.1 has its frames in an array, and the innermost one's instruction in the thread.
static void read_frame_array(struct lua_reader *reader, uint64_t thread)
{
    enum { INSTRUCTION_AT = 48, FRAMES_AT = 80, FRAME_SIZE = 40 };
    const struct puc_layout *at = layout_of(reader);
    uint64_t first = script_word(reader->memory, thread + FRAMES_AT);
    uint64_t last = script_word(reader->memory, thread + at->thread.frame);
    for (uint64_t i = lua_take_array(reader, first, (last - first) / FRAME_SIZE + 1, FRAME_SIZE); i--;) {
        uint64_t record = first + i * FRAME_SIZE;
        add_frame(reader, record,
                  script_word(reader->memory,
                              record == last ? thread + INSTRUCTION_AT : record + at->frame.instruction));
    }
}

// Each record must link back to the one before it, so the list can only loop through its start.
static void read_frame_list(struct lua_reader *reader, uint64_t thread, bool is_in_use)
{
    const struct puc_layout *at = layout_of(reader);
    uint64_t start = script_word(reader->memory, thread + at->thread.frame);
    for (uint64_t record = start, next; lua_take_block(reader, record); record = next) {
        if (is_in_use)
            add_frame(reader, record, script_word(reader->memory, record + at->frame.instruction));
        next = script_word(reader->memory, record + (is_in_use ? CALLER_AT : CALLEE_AT));
        if (!next || next == start ||
            script_word(reader->memory, next + (is_in_use ? CALLEE_AT : CALLER_AT)) != record)
            break;
    }
}

static void read_thread(struct lua_reader *reader, uint64_t thread)
{
    enum { GLOBALS_AT = 120 };
    const struct puc_layout *at = layout_of(reader);
    struct lua_contents *contents = &reader->contents;
    // The host has some bytes before the thread to itself.
    contents->payload = (struct range){reader->graph->index->blocks[reader->owner].start, thread};
    if (at->minor == 1)
        lua_add(reader, value_at(reader, thread + GLOBALS_AT), ROLE_ENVIRONMENT);
    if (at->thread.open_upvalues)
        lua_add_at(reader, thread + at->thread.open_upvalues, LUA_UPVALUE, ROLE_LIST);
    contents->stack = script_word(reader->memory, thread + at->thread.stack);
    if (!contents->stack || !lua_take_array(reader, contents->stack, 1, SLOT))
        return;
    contents->limit = contents->stack + ROUND_DOWN(script_room(reader->graph, contents->stack), SLOT);
    contents->top = script_word(reader->memory, thread + TOP_AT);
    if (at->minor == 1) {
        read_frame_array(reader, thread);
    } else {
        read_frame_list(reader, thread, true);
        read_frame_list(reader, thread, false);
    }
    if (contents->top < contents->stack || contents->top > contents->limit)
        script_damage(reader->memory, "a thread's top is outside its stack");
    else
        contents->limit = contents->top;
}

static void read_object(struct lua_reader *reader, struct lua_value object)
{
    static void (*const readers[LUA_KINDS])(struct lua_reader *, uint64_t) = {
        [LUA_STRING] = read_string,     [LUA_TABLE] = read_table,   [LUA_FUNCTION] = read_function,
        [LUA_USERDATA] = read_userdata, [LUA_THREAD] = read_thread, [LUA_PROTOTYPE] = read_prototype,
        [LUA_UPVALUE] = read_upvalue};
    if (readers[object.kind])
        readers[object.kind](reader, object.address);
}

static struct lua_value globals_of(struct lua_reader *reader, const struct lua_state *state,
                                   uint64_t registry)
{
    enum { GLOBALS_AT = 120, GLOBALS_INDEX = 1 };
    const struct puc_layout *at = layout_of(reader);
    struct lua_value key;
    struct lua_contents table = {.array = script_word(reader->memory, registry + at->table.array),
                                 .array_size = GLOBALS_INDEX + 1};
    return at->minor == 1 ? value_at(reader, state->main + GLOBALS_AT)
                          : entry(reader, &table, GLOBALS_INDEX, &key);
}

static void read_state(struct lua_reader *reader, const struct lua_state *state)
{
    enum { BUCKET_COUNT_AT = 12, MOST_FIXED = 100 };
    const struct puc_layout *at = layout_of(reader);
    struct lua_contents *contents = &reader->contents;
    uint64_t global = state->global;
    struct lua_value registry = value_at(reader, global + at->global.registry);
    lua_add(reader, registry, ROLE_REGISTRY);
    lua_add(reader, globals_of(reader, state, registry.address), ROLE_GLOBALS);
    for (uint64_t i = 0; i < BASIC_TYPES; i++)
        lua_add_at(reader, global + at->global.metatables + i * WORD_SIZE, LUA_TABLE, ROLE_INTERNAL);
    for (size_t i = 0; i < LENGTH(at->global.lists) && at->global.lists[i]; i++)
        lua_add_at(reader, global + at->global.lists[i], LUA_NIL, ROLE_LIST);
    uint64_t fixed = at->global.fixed ? global + at->global.fixed : 0;
    for (int i = 0; fixed && i < MOST_FIXED; i++, fixed = script_word(reader->memory, fixed))
        lua_add_at(reader, fixed, LUA_STRING, ROLE_INTERNAL);
    if (at->global.buffer)
        lua_take_block(reader, script_word(reader->memory, global + at->global.buffer));
    contents->buckets = script_word(reader->memory, global + at->global.strings);
    uint64_t count = script_u32(reader->memory, global + at->global.strings + BUCKET_COUNT_AT);
    count = lua_take_array(reader, contents->buckets, count, WORD_SIZE);
    contents->bucket_count = at->minor < 3 ? count : 0;
}

// clang-format off
#define FORMAT(...) {WORD_SIZE, SLOT, __VA_ARGS__, value_at, kind_at, text_of, read_object, read_state, entry, \
                     upvalue_names, local_names}
#define LUA_5_1(...) \
    {FORMAT(64, 96, MARKS_AT, false, false), 1, {__VA_ARGS__}, {40, 16, 24}, {11, 32}, \
     {{16, 76}, {24, 80}, {32, 88}, {56, 72}, {48, 92}, 40}, {32, 40, 64, 152}, {8, 0, 24}, \
     {0, 160, 176, 296, 224, 0, {40, 80}, 88}}
#define LUA_5_2(...) \
    {FORMAT(72, 104, MARKS_AT, true, false), 2, {__VA_ARGS__}, {40, 16, 24}, {10, 24}, \
     {{16, 84}, {24, 88}, {32, 96}, {56, 80}, {48, 100}, 40}, {24, 32, 56, 96}, {0, 48, 56}, \
     {48, 64, 264, 288, 424, 0, {96, 104, 168}, 216}}

static const struct puc_layout layouts[] = {
    LUA_5_1(11, 16, 24, 32, 56),
    LUA_5_1(16, 24, 32, 40, 64), // Redis's, whose tables can be read-only
    LUA_5_2(11, 40, 16, 24, 12),
    LUA_5_2(11, 16, 24, 32, 56), // before 5.2.4
    {FORMAT(104, 40, 0, true, true), 3, {11, 40, 16, 24, 12}, {32, 16, 24}, {10, 24},
     {{48, 20}, {56, 24}, {64, 32}, {88, 16}, {80, 36}, 72}, {24, 32, 56}, {0, 32, 40},
     {48, 64, 200, 224, 416, 160, {88, 104, 152}}},
    {FORMAT(112, 44, 0, true, false), 4, {11, 40, 16, 24, 12}, {24, 16, 9}, {10, 24},
     {{56, 20}, {64, 24}, {72, 32}, {80, 16}, {104, 36}, 88, 96}, {24, 32, 48}, {0, 0, 32},
     {48, 64, 264, 280, 480, 184, {112, 128, 176}}},
    {FORMAT(112, 44, 0, true, false), 5, {11, 32, 16, 24, 12}, {24, 16, 9}, {10, 24},
     {{56, 20}, {64, 24}, {72, 32}, {80, 16}, {104, 36}, 88, 96}, {24, 32, 48}, {0, 0, 32},
     {48, 64, 0, 272, 472, 184, {112, 128, 176}}},
};
// clang-format on

// Builds of one version differ in their tables. In the right layout, a table's nodes fill their block, and
// the pointer to the last free one follows theirs.
static bool fits_table(struct lua_reader *reader, uint64_t table)
{
    enum { MOST_ROUNDING = 32 };
    const struct puc_layout *at = layout_of(reader);
    uint64_t nodes = script_word(reader->memory, table + at->table.nodes);
    uint64_t count = node_count(reader, table), room = script_room(reader->graph, nodes);
    if (!room) {
        const struct region *region = space_region(reader->memory->space, nodes);
        return count == 1 && region && region->flags & REGION_FILE;
    }
    return count <= room / at->node.size && room < 2 * count * at->node.size + MOST_ROUNDING &&
           script_word(reader->memory, table + at->table.nodes + WORD_SIZE) - nodes <= count * at->node.size;
}

// The first of the metamethods' names is in a different place in each version.
static bool is_state(struct lua_reader *reader, const struct lua_state *state)
{
    const struct puc_layout *at = layout_of(reader);
    uint64_t stack = state->main + at->thread.stack;
    if (script_block(reader->graph, state->global) != state->block ||
        (at->global.main && script_word(reader->memory, state->global + at->global.main) != state->main) ||
        script_word(reader->memory, stack) >= script_word(reader->memory, stack - WORD_SIZE) ||
        !lua_text_is(reader, script_word(reader->memory, state->global + at->global.event_names), "__index"))
        return false;
    struct lua_value registry = value_at(reader, state->global + at->global.registry);
    return registry.kind == LUA_TABLE && (at->minor > 2 || fits_table(reader, registry.address));
}

static bool try_main_thread(struct lua_reader *reader, struct lua_state *state, uint64_t main)
{
    if (byte_at(reader, main + TYPE_AT) != TYPE_THREAD)
        return false;
    for (const struct puc_layout *at = layouts; at < layouts + LENGTH(layouts); at++) {
        reader->format = &at->format;
        *state = (struct lua_state){&at->format, state->block, main,
                                    script_word(reader->memory, main + at->thread.global)};
        if (is_state(reader, state))
            return true;
    }
    return false;
}

// The host, or its allocator, may have some bytes before the thread. 5.5 has the global state there too.
bool puc_find_state(struct lua_reader *reader, struct lua_state *state)
{
    enum { LEAST_SIZE = 600, MOST_SIZE = 2048, MOST_BEFORE = 64, GLOBAL_SIZE_5_5 = 1408 };
    struct heap_block block = reader->graph->index->blocks[state->block];
    for (uint64_t at = 0; block.size >= LEAST_SIZE && block.size <= MOST_SIZE && at <= MOST_BEFORE;
         at += WORD_SIZE) {
        if (try_main_thread(reader, state, block.start + at) ||
            (block.size > GLOBAL_SIZE_5_5 + at &&
             try_main_thread(reader, state, block.start + GLOBAL_SIZE_5_5 + at)))
            return true;
    }
    return false;
}
