#include "reader/heap/holders/scripts/lua/luajit.h"

#include "reader/heap/modules.h"
#include "share/protocol/runtimes/luajit.h"

enum { LIGHT_USERDATA = 3, ADDRESS_BITS = 47, SEGMENT_SHIFT = 39, NODE_SIZE = 24 };

// These offsets add to those that the tracking library needs too.
struct luajit_format {
    struct lua_format format;
    uint8_t length, text; // in a string; these alone differ between versions
    uint8_t environment, metatable; // in whichever object has one
    uint8_t array, nodes, array_size; // in a table; the mask for its nodes follows the size
    uint8_t payload; // in a userdata
    uint8_t upvalues; // in a Lua function; a C function has its address there
    uint8_t place; // in an upvalue
    uint8_t constants, constant_count, upvalue_count; // in a prototype
    uint8_t instructions; // in a trace; the number of the first constant follows
};

static const struct luajit_format *format_of(const struct lua_reader *reader)
{
    return (const struct luajit_format *)reader->format;
}

static bool is_gc64(const struct lua_reader *reader)
{
    return reader->format->reference_size == WORD_SIZE;
}

static const struct luajit_offsets *offsets_of(const struct lua_reader *reader)
{
    return luajit_offsets(is_gc64(reader));
}

static enum lua_kind kind_of(uint64_t type)
{
    static const enum lua_kind kinds[] = {
        [LUAJIT_STRING] = LUA_STRING,     [LUAJIT_UPVALUE] = LUA_UPVALUE,
        [LUAJIT_THREAD] = LUA_THREAD,     [LUAJIT_PROTOTYPE] = LUA_PROTOTYPE,
        [LUAJIT_FUNCTION] = LUA_FUNCTION, [LUAJIT_TRACE] = LUA_TRACE,
        [LUAJIT_CDATA] = LUA_CDATA,       [LUAJIT_TABLE] = LUA_TABLE,
        [LUAJIT_USERDATA] = LUA_USERDATA};
    return type < LENGTH(kinds) ? kinds[type] : LUA_NIL;
}

// A value does not tell its state, so any state's segment will do that makes it point to a block.
static uint64_t expand_pointer(struct lua_reader *reader, uint64_t pointer)
{
    vector_for_each(segment, &reader->segments) {
        uint64_t address = (uint64_t)segment->upper << 32 | pointer % ((uint64_t)1 << SEGMENT_SHIFT);
        if (segment->number == pointer >> SEGMENT_SHIFT && script_block(reader->graph, address) != ID_NONE)
            return address;
    }
    return pointer;
}

// The complement of its type stands above the address, where it makes the value a NaN.
static struct lua_value value_at(struct lua_reader *reader, uint64_t place)
{
    enum { SHORT_POINTER_TYPES = 0x8000 };
    uint64_t word = script_word(reader->memory, place), bits = is_gc64(reader) ? ADDRESS_BITS : 32;
    uint64_t type = ~word >> bits;
    if (is_gc64(reader) ? type == LIGHT_USERDATA : type / SHORT_POINTER_TYPES == 1)
        return (struct lua_value){expand_pointer(reader, word % ((uint64_t)1 << ADDRESS_BITS)), LUA_POINTER};
    return (struct lua_value){word % ((uint64_t)1 << bits),
                              !type || kind_of(type) ? kind_of(type) : LUA_PLAIN};
}

static enum lua_kind kind_at(struct lua_reader *reader, uint64_t object)
{
    return object % sizeof(uint32_t) ? LUA_NIL
                                     : kind_of(script_u8(reader->memory, object + offsets_of(reader)->type));
}

static uint64_t text_of(struct lua_reader *reader, uint64_t string, uint64_t *length)
{
    *length = script_u32(reader->memory, string + format_of(reader)->length);
    return string + format_of(reader)->text;
}

// Adds the object to which a reference leads, whatever its kind.
static void add_object(struct lua_reader *reader, uint64_t address, enum lua_role role)
{
    lua_add(reader, (struct lua_value){address, kind_at(reader, address)}, role);
}

static void read_table(struct lua_reader *reader, uint64_t table)
{
    const struct luajit_format *at = format_of(reader);
    struct lua_contents *contents = &reader->contents;
    uint64_t sizes = script_word(reader->memory, table + at->array_size), mask = sizes >> 32;
    lua_add_at(reader, table + at->metatable, LUA_TABLE, ROLE_METATABLE);
    contents->array = lua_reference_at(reader, table + at->array);
    contents->array_size = lua_take_array(reader, contents->array, (uint32_t)sizes, LUAJIT_SLOT);
    contents->nodes = lua_reference_at(reader, table + at->nodes);
    contents->node_count = lua_take_array(reader, contents->nodes, mask ? mask + 1 : 0, NODE_SIZE);
}

static struct lua_value entry(struct lua_reader *reader, const struct lua_contents *table, uint64_t index,
                              struct lua_value *key)
{
    *key = (struct lua_value){0, LUA_PLAIN};
    if (index < table->array_size)
        return value_at(reader, table->array + index * LUAJIT_SLOT);
    uint64_t node = table->nodes + (index - table->array_size) * NODE_SIZE;
    struct lua_value value = value_at(reader, node);
    if (value.kind != LUA_NIL)
        *key = value_at(reader, node + LUAJIT_SLOT);
    return value;
}

// Returns 0 unless it is a Lua function.
static uint64_t prototype_of(struct lua_reader *reader, uint64_t function)
{
    const struct luajit_offsets *at = offsets_of(reader);
    return script_u8(reader->memory, function + at->kind) == LUAJIT_LUA_FUNCTION
               ? lua_reference_at(reader, function + at->first_instruction) - at->code
               : 0;
}

static void read_function(struct lua_reader *reader, uint64_t function)
{
    const struct luajit_format *at = format_of(reader);
    uint64_t prototype = prototype_of(reader, function),
             size = prototype ? at->format.reference_size : LUAJIT_SLOT;
    uint64_t first = prototype ? function + at->upvalues
                               : function + ROUND_UP((uint64_t)at->upvalues, WORD_SIZE) + WORD_SIZE;
    uint64_t count = lua_take_array(reader, first,
                                    script_u8(reader->memory, function + offsets_of(reader)->kind + 1), size);
    lua_add_at(reader, function + at->environment, LUA_TABLE, ROLE_ENVIRONMENT);
    if (prototype)
        lua_add(reader, (struct lua_value){prototype, LUA_PROTOTYPE}, ROLE_PROTOTYPE);
    for (uint64_t i = 0; i < count; i++) {
        if (prototype)
            lua_add_at(reader, first + i * size, LUA_UPVALUE, ROLE_UPVALUE);
        else
            lua_add(reader, value_at(reader, first + i * size), ROLE_C_UPVALUE);
    }
}

static void read_upvalue(struct lua_reader *reader, uint64_t upvalue)
{
    uint64_t place = lua_reference_at(reader, upvalue + format_of(reader)->place);
    lua_add(reader, value_at(reader, place),
            place - upvalue < format_of(reader)->place ? ROLE_CLOSED : ROLE_OPEN);
}

static void read_userdata(struct lua_reader *reader, uint64_t userdata)
{
    const struct luajit_format *at = format_of(reader);
    uint64_t payload = userdata + at->payload;
    lua_add_at(reader, userdata + at->metatable, LUA_TABLE, ROLE_METATABLE);
    lua_add_at(reader, userdata + at->environment, LUA_TABLE, ROLE_USER_VALUE);
    reader->contents.payload =
        (struct range){payload, payload + script_u32(reader->memory,
                                                     userdata + at->environment + at->format.reference_size)};
}

static void read_cdata(struct lua_reader *reader, uint64_t cdata)
{
    reader->contents.payload =
        (struct range){cdata + 2 * (uint64_t)reader->format->reference_size, SPACE_END};
}

static void read_prototype(struct lua_reader *reader, uint64_t prototype)
{
    const struct luajit_offsets *at = offsets_of(reader);
    uint64_t end = lua_reference_at(reader, prototype + format_of(reader)->constants);
    uint64_t count = script_u32(reader->memory, prototype + format_of(reader)->constant_count);
    count = lua_take_array(reader, end - count * at->reference_size, count, at->reference_size);
    for (uint64_t i = 1; i <= count; i++)
        add_object(reader, lua_reference_at(reader, end - i * at->reference_size), ROLE_CONSTANT);
    uint64_t code = prototype + at->code;
    uint64_t size = lua_take_array(reader, code, script_u32(reader->memory, prototype + at->code_size),
                                   LUAJIT_INSTRUCTION);
    for (uint64_t i = 0; i < size; i++) {
        uint32_t instruction = script_u32(reader->memory, code + i * LUAJIT_INSTRUCTION);
        uint8_t opcode = (uint8_t)instruction;
        uint32_t field = opcode == OP_GGET || opcode == OP_GSET     ? instruction >> 16
                         : opcode == OP_TGETS || opcode == OP_TSETS ? instruction >> 16 & 0xff
                                                                    : ID_NONE;
        if (field < count)
            reader->contents.references.items[field].role = ROLE_FIELD_NAME;
    }
    lua_add_at(reader, prototype + at->chunk, LUA_STRING, ROLE_CONSTANT);
}

// A trace's constants come before its first instruction. Some take a second word for their value.
static void read_trace(struct lua_reader *reader, uint64_t trace)
{
    enum { FIRST_INSTRUCTION = 0x8000, OPCODE_SHIFT = 40 };
    enum { KGC = 24, KPTR, KKPTR, KNUM = 28, KINT64 };
    uint64_t place = trace + format_of(reader)->instructions,
             instructions = script_word(reader->memory, place);
    for (uint64_t i = script_u32(reader->memory, place + WORD_SIZE);
         i < FIRST_INSTRUCTION && script_block(reader->graph, instructions + i * WORD_SIZE) == reader->owner;
         i++) {
        uint8_t opcode = (uint8_t)(script_word(reader->memory, instructions + i * WORD_SIZE) >> OPCODE_SHIFT);
        i += opcode == KNUM || opcode == KINT64 || (is_gc64(reader) && opcode >= KGC && opcode <= KKPTR);
        if (opcode == KGC)
            add_object(reader, lua_reference_at(reader, instructions + i * WORD_SIZE), ROLE_TRACED);
    }
    lua_add_at(reader, trace + offsets_of(reader)->prototype, LUA_PROTOTYPE, ROLE_TRACED);
}

static uint64_t skip_text(struct lua_reader *reader, uint64_t at)
{
    while (script_u8(reader->memory, at++))
        continue;
    return at;
}

static uint32_t take_number(struct lua_reader *reader, uint64_t *at)
{
    uint32_t number = 0;
    for (unsigned shift = 0, byte = 0x80; byte & 0x80 && shift < 32; shift += 7) {
        byte = script_u8(reader->memory, (*at)++);
        number |= (byte & 0x7f) << shift;
    }
    return number;
}

// The addresses of both lists of names follow that of the lines.
static void upvalue_names(struct lua_reader *reader, uint64_t prototype, lua_names *names)
{
    const struct luajit_offsets *at = offsets_of(reader);
    uint64_t name = lua_reference_at(reader, prototype + at->lines + at->reference_size);
    for (uint8_t left = script_u8(reader->memory, prototype + format_of(reader)->upvalue_count); name && left;
         left--) {
        vector_push(names, name);
        name = skip_text(reader, name);
    }
}

// Each local has a name or a small number, the distance from the previous one's start, and a length.
static void local_names(struct lua_reader *reader, uint64_t prototype, uint32_t position, lua_names *names)
{
    enum { HIDDEN_NAMES = 7 };
    const struct luajit_offsets *at = offsets_of(reader);
    uint64_t next = lua_reference_at(reader, prototype + at->lines + 2 * (uint64_t)at->reference_size),
             start = 0;
    for (uint8_t first; next && (first = script_u8(reader->memory, next));) {
        uint64_t name = first < HIDDEN_NAMES ? 0 : next;
        next = name ? skip_text(reader, name) : next + 1;
        start += take_number(reader, &next);
        uint64_t end = start + take_number(reader, &next);
        if (position == ALL_POSITIONS || (start <= position && position < end))
            vector_push(names, name);
    }
}

// `frame` is the slot that has its link.
static uint64_t link_of(struct lua_reader *reader, uint64_t frame)
{
    return lua_reference_at(reader, frame + LUAJIT_SLOT - reader->format->reference_size);
}

// Returns the position of the instruction before `next`, or ID_NONE.
static uint32_t position_in(struct lua_reader *reader, uint64_t prototype, uint64_t next)
{
    const struct luajit_offsets *at = offsets_of(reader);
    uint64_t position = (next - prototype - at->code) / LUAJIT_INSTRUCTION - 1;
    return prototype && position < script_u32(reader->memory, prototype + at->code_size) ? (uint32_t)position
                                                                                         : ID_NONE;
}

// Follows the links from a base. Returns false unless they lead to the bottom of the stack.
static bool read_frames(struct lua_reader *reader, uint64_t base, uint64_t next)
{
    const struct luajit_offsets *at = offsets_of(reader);
    struct lua_contents *contents = &reader->contents;
    contents->frames.count = 0;
    bool is_from_lua = false, is_copied = false;
    while (base > contents->stack + at->frame_size && base <= contents->limit) {
        uint64_t start = base - at->frame_size, link = link_of(reader, base - LUAJIT_SLOT), distance;
        struct lua_value function = {lua_reference_at(reader, start) % ((uint64_t)1 << ADDRESS_BITS)};
        function.kind =
            script_room(reader->graph, function.address) ? kind_at(reader, function.address) : LUA_NIL;
        // A thread stands in for the function while an error is handled.
        if (function.kind != LUA_FUNCTION && function.kind != LUA_THREAD)
            return false;
        uint64_t prototype = is_copied ? 0 : prototype_of(reader, function.address);
        uint32_t position = position_in(reader, prototype, next);
        if (is_from_lua && position == ID_NONE)
            return false;
        vector_push(&contents->frames, (struct lua_frame){start, base, function, prototype, position});
        is_from_lua = link % LUAJIT_INSTRUCTION == 0;
        is_copied = (link & LINK_KIND) == LINK_VARARG;
        if (is_from_lua) {
            distance = at->frame_size +
                       (uint64_t)script_u8(reader->memory, link - LUAJIT_INSTRUCTION + 1) * LUAJIT_SLOT;
            next = link;
        } else {
            distance = link & ~(uint64_t)LINK_KIND;
            next = (link & LINK_KIND) == LINK_CONTINUATION ? link_of(reader, start - LUAJIT_SLOT) : 0;
        }
        if (!distance || distance > base)
            return false;
        base -= distance;
    }
    return base == contents->stack + at->frame_size;
}

// The activity is the only small negative number near the start of the global state.
static bool is_in_c_function(struct lua_reader *reader, uint64_t thread)
{
    enum { IN_C = -2, REACH = 192 };
    uint64_t global = lua_reference_at(reader, thread + offsets_of(reader)->global);
    for (uint64_t at = 0; at < REACH; at += sizeof(uint32_t)) {
        if ((int32_t)script_u32(reader->memory, global + at) == IN_C)
            return true;
    }
    return false;
}

// The interpreter and the traces keep the base in a register. So in a thread that is running, the saved base
// may be that of a frame that has returned, or of one that has since made further calls.
static void read_thread(struct lua_reader *reader, uint64_t thread)
{
    const struct luajit_offsets *at = offsets_of(reader);
    struct lua_contents *contents = &reader->contents;
    // OpenResty adds words for the host to the end.
    contents->payload =
        (struct range){thread + ROUND_UP(at->stack_slots + sizeof(uint32_t), WORD_SIZE), SPACE_END};
    lua_add_at(reader, thread + at->stack + at->reference_size, LUA_UPVALUE, ROLE_LIST);
    lua_add_at(reader, thread + at->stack + 2 * (uint64_t)at->reference_size, LUA_TABLE, ROLE_ENVIRONMENT);
    uint64_t stack = lua_reference_at(reader, thread + at->stack);
    uint64_t slots =
        lua_take_array(reader, stack, script_u32(reader->memory, thread + at->stack_slots), LUAJIT_SLOT);
    uint64_t base = script_word(reader->memory, thread + at->base);
    uint64_t top = script_word(reader->memory, thread + at->base + WORD_SIZE);
    if (base - stack >= slots * LUAJIT_SLOT || top - stack > slots * LUAJIT_SLOT) {
        script_damage(reader->memory, "a thread's top is outside its stack");
        return;
    }
    contents->stack = stack;
    contents->limit = stack + slots * LUAJIT_SLOT;
    uint64_t c_frame = script_word(reader->memory, thread + at->c_frame) & ~(uint64_t)3;
    uint64_t next = c_frame ? lua_reference_at(reader, c_frame + at->instruction) : 0;
    while (!read_frames(reader, base, next) && base > stack && reader->memory->budget)
        base -= LUAJIT_SLOT;
    contents->top = top;
    if (!c_frame || is_in_c_function(reader, thread)) {
        contents->limit = top;
        return;
    }
    vector_for_each(frame, &contents->frames) {
        if (frame->prototype) {
            uint64_t size = script_u8(reader->memory, frame->prototype + at->type + 2);
            contents->top = MAXIMUM(top, MINIMUM(frame->base + size * LUAJIT_SLOT, contents->limit));
            break;
        }
    }
}

static void read_object(struct lua_reader *reader, struct lua_value object)
{
    static void (*const readers[LUA_KINDS])(struct lua_reader *, uint64_t) = {
        [LUA_TABLE] = read_table,     [LUA_FUNCTION] = read_function, [LUA_USERDATA] = read_userdata,
        [LUA_CDATA] = read_cdata,     [LUA_THREAD] = read_thread,     [LUA_PROTOTYPE] = read_prototype,
        [LUA_UPVALUE] = read_upvalue, [LUA_TRACE] = read_trace};
    if (readers[object.kind])
        readers[object.kind](reader, object.address);
}

// The global state differs from build to build, so its members are found by their shapes. They all lie within
// this many bytes, and the compiler's within the second.
enum { GLOBAL_REACH = 384, COMPILER_REACH = 2048 };

// Returns the address of the table of strings, which its mask follows, or 0.
static uint64_t find_strings(struct lua_reader *reader, uint64_t global)
{
    enum { LEAST_MASK = 255 };
    for (uint64_t place = global; place < global + GLOBAL_REACH; place += WORD_SIZE) {
        uint64_t mask = script_u32(reader->memory, place + WORD_SIZE);
        if (mask >= LEAST_MASK && !(mask & (mask + 1)) &&
            mask < script_room(reader->graph, script_word(reader->memory, place)) /
                       reader->format->reference_size)
            return place;
    }
    return 0;
}

// The collector's state follows the allocator and its argument, and has the list of all objects after two
// sizes and a word of flags. The allocator comes first, unless the table of strings does. Returns the
// address of that list, or 0.
static uint64_t find_list(struct lua_reader *reader, uint64_t global)
{
    enum { REACH = 64 };
    uint64_t place = global;
    if (find_strings(reader, global) == global) {
        while (place < global + REACH &&
               !module_is_code(reader->memory->space, script_word(reader->memory, place)))
            place += WORD_SIZE;
    }
    return place < global + REACH
               ? place + 3 * (uint64_t)WORD_SIZE + 2 * (uint64_t)reader->format->reference_size
               : 0;
}

// The registry follows the main thread in the versions that start with the table of strings, and a node of
// two nils in newer ones.
static uint64_t find_registry(struct lua_reader *reader, const struct lua_state *state)
{
    bool is_old = find_strings(reader, state->global) == state->global;
    for (uint64_t place = state->global; place < state->global + GLOBAL_REACH; place += WORD_SIZE) {
        if (value_at(reader, place).kind != LUA_TABLE)
            continue;
        if (is_old ? lua_reference_at(reader, place - WORD_SIZE) == state->main ||
                         lua_reference_at(reader, place - reader->format->reference_size) == state->main
                   : value_at(reader, place - NODE_SIZE).kind == LUA_NIL &&
                         value_at(reader, place - NODE_SIZE + LUAJIT_SLOT).kind == LUA_NIL)
            return place;
    }
    return 0;
}

// The names of the metamethods are the first of the collector's roots. Returns their address, or 0.
static uint64_t find_roots(struct lua_reader *reader, uint64_t registry)
{
    for (uint64_t place = registry; place < registry + GLOBAL_REACH;
         place += reader->format->reference_size) {
        struct lua_value name = {lua_reference_at(reader, place), LUA_STRING};
        if (lua_is_sound(reader, name) && lua_text_is(reader, name.address, "__index"))
            return place;
    }
    return 0;
}

static void add_if_sound(struct lua_reader *reader, uint64_t address, enum lua_kind kind)
{
    if (lua_is_sound(reader, (struct lua_value){address, kind}))
        lua_add(reader, (struct lua_value){address, kind}, ROLE_INTERNAL);
}

// The table of light userdata's segments, in the builds that have one, ends the collector's state. The number
// of the last segment is among the flags.
static void read_segments(struct lua_reader *reader, uint64_t list)
{
    enum { LAST_SEGMENT_BEFORE = 5, MOST_SEGMENTS = 256 };
    uint64_t table =
        lua_reference_at(reader, list + 8 * (uint64_t)reader->format->reference_size + WORD_SIZE);
    uint32_t last = script_u8(reader->memory, list - LAST_SEGMENT_BEFORE);
    for (uint32_t number = 0; number <= last && script_room(reader->graph, table); number++) {
        struct lua_segment segment = {number, script_u32(reader->memory, table + number * sizeof(uint32_t))};
        bool is_new = reader->segments.count < MOST_SEGMENTS;
        vector_for_each(known, &reader->segments)
            is_new &= known->number != number || known->upper != segment.upper;
        if (is_new)
            vector_push(&reader->segments, segment);
    }
}

// The FFI's state points back to the global state, and then to its tables of finalizers and callbacks.
static void read_ffi(struct lua_reader *reader, const struct lua_state *state, uint64_t registry,
                     uint64_t roots)
{
    enum { GLOBAL_AT = 24, TABLES = 2, LEAST_SIZE = 256 };
    for (uint64_t place = registry; place < roots; place += reader->format->reference_size) {
        uint64_t ffi = lua_reference_at(reader, place);
        if (script_room(reader->graph, ffi) < LEAST_SIZE ||
            script_word(reader->memory, ffi + GLOBAL_AT) != state->global ||
            script_block(reader->graph, ffi) == state->block)
            continue;
        lua_take_block(reader, ffi);
        lua_take_block(reader, script_word(reader->memory, ffi));
        for (uint64_t i = 1; i <= TABLES; i++)
            add_if_sound(reader, script_word(reader->memory, ffi + GLOBAL_AT + i * WORD_SIZE), LUA_TABLE);
    }
}

// The compiler's table of traces starts with a null, and is followed by a free index and its size.
static void read_traces(struct lua_reader *reader, uint64_t roots)
{
    uint64_t size = reader->format->reference_size;
    for (uint64_t place = ROUND_UP(roots, WORD_SIZE); place < roots + COMPILER_REACH; place += WORD_SIZE) {
        uint64_t table = script_word(reader->memory, place);
        uint64_t count = script_u32(reader->memory, place + WORD_SIZE + sizeof(uint32_t));
        if (!count || count > UINT16_MAX || count > script_room(reader->graph, table) / size ||
            lua_reference_at(reader, table))
            continue;
        for (uint64_t number = 1; number < count; number++) {
            uint64_t trace = lua_reference_at(reader, table + number * size);
            if (trace && (uint16_t)script_u32(reader->memory, trace + offsets_of(reader)->number) == number)
                add_if_sound(reader, trace, LUA_TRACE);
        }
    }
}

static void read_state(struct lua_reader *reader, const struct lua_state *state)
{
    enum { FINALIZING = 5, ROOTS = 40 };
    const struct luajit_offsets *at = offsets_of(reader);
    struct lua_contents *contents = &reader->contents;
    uint64_t size = at->reference_size, list = find_list(reader, state->global);
    uint64_t registry = find_registry(reader, state), roots = find_roots(reader, registry);
    uint64_t strings = find_strings(reader, state->global);
    read_segments(reader, list);
    lua_add(reader, value_at(reader, registry), ROLE_REGISTRY);
    lua_add_at(reader, state->main + at->stack + 2 * size, LUA_TABLE, ROLE_GLOBALS);
    lua_add_at(reader, list, LUA_NIL, ROLE_LIST);
    lua_add_at(reader, list + FINALIZING * size, LUA_NIL, ROLE_LIST);
    // The newest versions have a thread for the VM's events there.
    add_if_sound(reader, lua_reference_at(reader, registry + LUAJIT_SLOT), LUA_THREAD);
    for (uint64_t i = 0; i < ROOTS; i++) {
        add_if_sound(reader, lua_reference_at(reader, roots + i * size), LUA_TABLE);
        add_if_sound(reader, lua_reference_at(reader, roots + i * size), LUA_USERDATA);
    }
    read_ffi(reader, state, registry, roots);
    read_traces(reader, roots);
    contents->buckets = script_word(reader->memory, strings);
    contents->bucket_count = lua_take_array(
        reader, contents->buckets, (uint64_t)script_u32(reader->memory, strings + WORD_SIZE) + 1, size);
}

// clang-format off
#define FORMAT(size, source, first_line) \
    {size, LUAJIT_SLOT, source, first_line, size, false, false, value_at, kind_at, text_of, read_object, \
     read_state, entry, upvalue_names, local_names}
#define GC64(...)  {FORMAT(8, 64, 72), __VA_ARGS__,  16, 32,  16, 40, 48,  48,  40,  32,  32, 48, 60,  32}
#define OTHER(...) {FORMAT(4, 40, 44), __VA_ARGS__,   8, 16,   8, 20, 24,  24,  20,  16,  16, 24, 36,  16}

// The last two are from before mid-2020.
static const struct luajit_format formats[] = {GC64(20, 24), OTHER(16, 20), GC64(16, 24), OTHER(12, 16)};
// clang-format on

bool luajit_find_state(struct lua_reader *reader, struct lua_state *state)
{
    enum { LEAST_SIZE = 2048, MOST_SIZE = 16 << 10, MOST_BEFORE = 32, MOST_THREAD_SIZE = 256 };
    struct heap_block block = reader->graph->index->blocks[state->block];
    for (size_t i = 0; block.size >= LEAST_SIZE && block.size <= MOST_SIZE && i < LENGTH(formats); i++) {
        reader->format = &formats[i].format;
        // The host's allocator may have a header.
        for (uint64_t main = block.start; main <= block.start + MOST_BEFORE; main += WORD_SIZE) {
            uint64_t global = lua_reference_at(reader, main + offsets_of(reader)->global);
            if (global - main > MOST_THREAD_SIZE || kind_at(reader, main) != LUA_THREAD)
                continue;
            *state = (struct lua_state){reader->format, state->block, main, global};
            uint64_t registry = find_registry(reader, state);
            if (registry && find_list(reader, global) && find_strings(reader, global) &&
                find_roots(reader, registry))
                return true;
        }
    }
    return false;
}
