#include "preload/runtimes/lua/luajit_layout.h"

#include <string.h>

// Both sizes lie well inside the one block that holds the main thread, the global state and the compiler.
enum { GLOBAL_SIZE = 576, SEARCHED_SIZE = 2048 };
enum { NO_TRACES = 1 }; // a value of `traces_at`

struct luajit_layout luajit;

// The script has no loop, because compiling a trace takes a libgcc lock that the borrowed thread may hold.
static const char script[] = "local probe = ...\n"
                             "local function body()\n"
                             "  probe()\n"
                             "end\n"
                             "coroutine.resume(coroutine.create(body))\n"
                             "coroutine.wrap(body)()\n";
enum { BODY_LINE = 2, PROBE_LINE = 3 };

static size_t passed_probes;

uint32_t luajit_line(const struct luajit_offsets *at, uintptr_t prototype, uintptr_t next)
{
    uintptr_t lines = luajit_reference(at, prototype + at->lines);
    uint32_t first = u32_at(prototype + at->first_line), count = u32_at(prototype + at->line_count);
    size_t position = (next - (prototype + at->code)) / LUAJIT_INSTRUCTION - 1;
    if (!lines || (position == 0 && first))
        return first;
    // The function's header has no entry.
    position -= position != 0;
    return first + (count <= UINT8_MAX    ? ((const uint8_t *)lines)[position]
                    : count <= UINT16_MAX ? ((const uint16_t *)lines)[position]
                                          : ((const uint32_t *)lines)[position]);
}

static bool is_object(const struct luajit_offsets *at, uintptr_t object, uint8_t type, size_t size)
{
    return object % 8 == 0 && range_is_readable(object, size) && byte_at(object + at->type) == type;
}

static bool has_number(const struct luajit_offsets *at, uintptr_t trace, uint32_t number)
{
    return is_object(at, trace, LUAJIT_TRACE, at->root + 2) && (uint16_t)u32_at(trace + at->number) == number;
}

static bool is_trace(const struct luajit_offsets *at, uintptr_t trace, uint32_t number)
{
    if (!has_number(at, trace, number))
        return false;
    uintptr_t prototype = luajit_reference(at, trace + at->prototype);
    return is_object(at, prototype, LUAJIT_PROTOTYPE, at->code) &&
           luajit_holds(at, prototype, luajit_reference(at, trace + at->start) + LUAJIT_INSTRUCTION);
}

// The compiler's table of traces, as it lies in the global state.
struct trace_table {
    uintptr_t array;
    uint32_t next_free, size;
};

static uintptr_t table_entry(const struct luajit_offsets *at, const struct trace_table *table,
                             uint32_t number)
{
    return number < table->size ? luajit_reference(at, table->array + (uintptr_t)number * at->reference_size)
                                : 0;
}

// The collector's lists point to traces too, so one entry in the right place proves nothing.
static bool is_trace_table(const struct luajit_offsets *at, const struct trace_table *table, uint32_t running)
{
    enum { CHECKED_ENTRIES = 64 };
    uint32_t checked = MINIMUM(table->size, CHECKED_ENTRIES);
    if (running >= table->size || table->size > UINT16_MAX || table->next_free > table->size ||
        table->array % 8 || !range_is_readable(table->array, (size_t)checked * at->reference_size) ||
        !range_is_readable(table->array + (uintptr_t)running * at->reference_size, at->reference_size) ||
        table_entry(at, table, 0))
        return false;
    for (uint32_t number = 1; number < checked; number++) {
        uintptr_t trace = table_entry(at, table, number);
        if (trace && !has_number(at, trace, number))
            return false;
    }
    return is_trace(at, table_entry(at, table, running), running);
}

RARELY_CALLED static size_t find_traces(const struct luajit_offsets *at, uintptr_t global, uint32_t running)
{
    size_t found = 0, count = 0;
    for (size_t offset = ROUND_UP(luajit.current_at, 8); offset < SEARCHED_SIZE; offset += 8) {
        if (is_trace_table(at, (const struct trace_table *)(global + offset), running)) {
            found = offset;
            count++;
        }
    }
    return count == 1 ? found : NO_TRACES;
}

uintptr_t luajit_trace(uintptr_t global, uint32_t number)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    size_t offset = atomic_load_explicit(&luajit.traces_at, memory_order_relaxed);
    if (unlikely(!offset)) {
        offset = find_traces(at, global, number);
        luajit.traces_at = offset;
    }
    return offset == NO_TRACES ? 0 : table_entry(at, (const struct trace_table *)(global + offset), number);
}

// Returns the offset of the only field with this value, or 0.
static size_t only_field(uintptr_t global, size_t start, size_t size, uintptr_t value)
{
    size_t found = 0, count = 0;
    for (size_t offset = ROUND_UP(start, size); offset < GLOBAL_SIZE; offset += size) {
        if ((size == 8 ? word_at(global + offset) : u32_at(global + offset)) == value) {
            found = offset;
            count++;
        }
    }
    return count == 1 ? found : 0;
}

static bool learn_global(const struct luajit_offsets *at, uintptr_t global, uintptr_t thread)
{
    // Newer versions of Tarantool distinguish more activities, and so use another value.
    static const int32_t in_c[] = {-2, -4};
    size_t activity_at = 0;
    for (size_t i = 0; i < LENGTH(in_c) && !activity_at; i++) {
        activity_at = only_field(global, 0, 4, (uint32_t)in_c[i]);
        luajit.in_c = in_c[i];
    }
    luajit.activity_at = activity_at;
    // The search starts after the activity, because the collector's lists before it may hold the thread too.
    luajit.current_at = only_field(global, activity_at, at->reference_size, thread);
    return activity_at && luajit.current_at && !luajit_trace_base(at, global);
}

static bool learn_c_frame(const struct luajit_offsets *at, uintptr_t main, uintptr_t thread,
                          uintptr_t c_frame)
{
    uintptr_t outer = luajit_c_frame(at, main);
    luajit.c_frame_size = outer - c_frame;
    if (luajit_c_frame(at, thread) != c_frame || luajit.c_frame_size < LUAJIT_C_FRAME_MIN_SIZE ||
        luajit.c_frame_size > LUAJIT_C_FRAME_MAX_SIZE)
        return false;
    luajit.after_resume[passed_probes] = word_at(luajit_return_place(c_frame));
    lua_vm_include_code(luajit.after_resume[passed_probes]);
    return luajit_reference(at, c_frame + at->thread) == thread && !word_at(c_frame + at->outer) &&
           luajit_reference(at, outer + at->thread) == main && u32_at(outer + at->results) == 1;
}

static bool check_prototype(const struct luajit_offsets *at, uintptr_t thread, uintptr_t prototype,
                            uintptr_t next)
{
    union lua_record record;
    if (!is_object(at, prototype, LUAJIT_PROTOTYPE, at->code) || !luajit_holds(at, prototype, next) ||
        !range_is_readable(luajit_reference(at, prototype + at->lines), 8) ||
        !lua_vm.api.get_stack(thread, 1, &record) || !lua_vm.api.get_info(thread, "S", &record))
        return false;
    uintptr_t chunk = luajit_reference(at, prototype + at->chunk), call = next - LUAJIT_INSTRUCTION;
    bool has_known_opcodes = opcode_at(call - LUAJIT_INSTRUCTION) == OP_UGET && opcode_at(call) == OP_CALL &&
                             opcode_at(next) == OP_RET0 && opcode_at(prototype + at->code) > OP_JMP;
    luajit.first_header_opcode = has_known_opcodes ? opcode_at(prototype + at->code) : 0;
    luajit.string_header = (uintptr_t)record.source - chunk;
    return luajit.string_header <= 32 && byte_at(chunk + at->type) == LUAJIT_STRING &&
           u32_at(prototype + at->first_line) == BODY_LINE && u32_at(prototype + at->line_count) == 2 &&
           luajit_line(at, prototype, next) == PROBE_LINE;
}

// Checks the probe's frame and its caller's.
static bool check_frames(const struct luajit_offsets *at, uintptr_t thread)
{
    uintptr_t stack = luajit_reference(at, thread + at->stack);
    uintptr_t frame = word_at(thread + at->base) - LUAJIT_SLOT;
    union lua_record record;
    if (!lua_vm_learn_record(thread) || !lua_vm.api.get_stack(thread, 0, &record) ||
        frame != stack + (uintptr_t)record.ints[lua_vm.frame_at / 4] * LUAJIT_SLOT ||
        u32_at(thread + at->stack_slots) - 20 > 100 || !range_is_readable(frame - LUAJIT_SLOT, 16) ||
        !is_object(at, luajit_function(at, frame), LUAJIT_FUNCTION, 16) ||
        luajit_function_kind(at, frame) != LUAJIT_C_FUNCTION)
        return false;
    uintptr_t link = luajit_link(at, frame);
    if (link % 4 || !range_is_readable(link - LUAJIT_INSTRUCTION, LUAJIT_INSTRUCTION))
        return false;
    uintptr_t caller = luajit_calling_frame(at, frame, link);
    return caller > stack && is_object(at, luajit_function(at, caller), LUAJIT_FUNCTION, 40) &&
           check_prototype(at, thread, luajit_prototype(at, caller), link);
}

static int probe(uintptr_t thread)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    struct registers caller = CALLER_REGISTERS();
    uintptr_t global = lua_global_of(thread);
    luajit.after_c_call = caller.ip;
    lua_vm_include_code(caller.ip);
    passed_probes += learn_global(at, global, thread) && check_frames(at, thread) &&
                     learn_c_frame(at, global - lua_vm.main_to_global, thread, caller.sp);
    return 0;
}

// Finds the dispatch mode as the one byte that changes when the compiler is turned off.
static size_t find_mode(uintptr_t main)
{
    uint8_t before[GLOBAL_SIZE];
    uintptr_t global = lua_global_of(main);
    size_t found = 0, count = 0;
    memcpy(before, (const void *)global, sizeof before);
    lua_vm.api.set_mode(main, 0, 0);
    for (size_t offset = 0; offset < luajit.current_at; offset++) {
        if (before[offset] == LUAJIT_COMPILER_ON && !byte_at(global + offset)) {
            found = offset;
            count++;
        }
    }
    return count == 1 ? found : 0;
}

// The table of segments follows the collector's two settings, which start as 200. LuaJIT creates it for the
// first light userdata.
static size_t find_segments(const struct luajit_offsets *at, uintptr_t global)
{
    size_t settings = only_field(global, 0, 8, (uintptr_t)200 << 32 | 200);
    return settings && !luajit_reference(at, global + settings + 8) ? settings + 8 : 0;
}

static bool is_main_thread(const struct luajit_offsets *at, uintptr_t main)
{
    return byte_at(main + at->type) == LUAJIT_THREAD && luajit_reference(at, main + at->global) - main <= 256;
}

static bool learn_from(uintptr_t main)
{
    const struct lua_api *api = &lua_vm.api;
    lua_vm.has_short_references = !is_main_thread(luajit_offsets(true), main);
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    lua_vm.global_at = at->global;
    passed_probes = 0;
    luajit.traces_at = 0;
    if (!is_main_thread(at, main) || !lua_vm_learn_state(main, GLOBAL_SIZE))
        return false;
    size_t segments_at = find_segments(at, lua_global_of(main));
    if (api->protected_c_call(main, api->open_base, NULL) != 0 ||
        api->protected_c_call(main, api->open_jit, NULL) != 0 || !lua_vm_run(main, script, probe) ||
        passed_probes != LENGTH(luajit.after_resume))
        return false;
    luajit.mode_at = find_mode(main);
    luajit.segments_at = luajit_reference(at, lua_global_of(main) + segments_at) ? segments_at : 0;
    return true;
}

bool luajit_learn(void)
{
    uintptr_t main = lua_vm.api.new_default_state();
    if (!main)
        return false;
    bool is_known = learn_from(main);
    lua_vm.api.close(main);
    return is_known;
}
