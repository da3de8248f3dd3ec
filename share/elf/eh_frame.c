#include "share/elf/eh_frame.h"

#include "frames.h"
#include "share/util/compiler.h"

enum pointer_encoding {
    PE_ABSOLUTE = 0x00,
    PE_ULEB128 = 0x01,
    PE_UDATA2 = 0x02,
    PE_UDATA4 = 0x03,
    PE_UDATA8 = 0x04,
    PE_SLEB128 = 0x09,
    PE_SDATA2 = 0x0a,
    PE_SDATA4 = 0x0b,
    PE_SDATA8 = 0x0c,
    PE_FORMAT_MASK = 0x0f,
    PE_PC_RELATIVE = 0x10,
    PE_DATA_RELATIVE = 0x30,
    PE_BASE_MASK = 0x70,
};

enum instruction {
    CFA_NOP,
    CFA_SET_LOC,
    CFA_ADVANCE_LOC1,
    CFA_ADVANCE_LOC2,
    CFA_ADVANCE_LOC4,
    CFA_OFFSET_EXTENDED,
    CFA_RESTORE_EXTENDED,
    CFA_UNDEFINED,
    CFA_SAME_VALUE,
    CFA_REGISTER,
    CFA_REMEMBER_STATE,
    CFA_RESTORE_STATE,
    CFA_DEF_CFA,
    CFA_DEF_CFA_REGISTER,
    CFA_DEF_CFA_OFFSET,
    CFA_DEF_CFA_EXPRESSION,
    CFA_EXPRESSION,
    CFA_OFFSET_EXTENDED_SF,
    CFA_DEF_CFA_SF,
    CFA_DEF_CFA_OFFSET_SF,
    CFA_VAL_OFFSET,
    CFA_VAL_OFFSET_SF,
    CFA_VAL_EXPRESSION,
    CFA_GNU_ARGS_SIZE = 0x2e,
    // These three carry an operand in their low six bits.
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
};

enum { OP_DEREF = 0x06, OP_BP_PLUS = 0x70 + DWARF_BP };

// Holds what a CIE says for all of its functions.
struct common_entry {
    uint64_t code_unit, data_unit;
    uint8_t pointer_encoding;
    bool has_augmentation_data, is_signal_frame;
    struct cursor instructions;
};

enum place { SAME, UNDEFINED, BELOW_CFA, AT_BP, ELSEWHERE };
enum cfa_base { CFA_FROM_SP, CFA_FROM_BP, CFA_STORED_NEAR_BP, CFA_OTHER };

struct saved_register {
    enum place place;
    int32_t offset;
};

// One row of the unwind table, for the registers that we follow.
struct row {
    enum cfa_base cfa_base;
    int32_t cfa_offset;
    struct saved_register bp, return_address;
};

struct cfi_state {
    const struct common_entry *common;
    uintptr_t location;
    struct row row, initial, remembered[4];
    unsigned remembered_count;
};

static uint64_t read_encoded(struct cursor *cursor, unsigned encoding)
{
    static const uint8_t sizes[PE_FORMAT_MASK + 1] = {
        [PE_ABSOLUTE] = 8, [PE_UDATA2] = 2, [PE_UDATA4] = 4, [PE_UDATA8] = 8,
        [PE_SDATA2] = 2,   [PE_SDATA4] = 4, [PE_SDATA8] = 8,
    };
    unsigned format = encoding & PE_FORMAT_MASK, size = sizes[format];
    uint64_t base = (encoding & PE_BASE_MASK) == PE_PC_RELATIVE ? (uintptr_t)cursor->at : 0;
    if (format == PE_ULEB128)
        return base + cursor_varint(cursor);
    if (format == PE_SLEB128)
        return base + (uint64_t)cursor_signed_varint(cursor);
    if (!size || (encoding & PE_BASE_MASK) > PE_PC_RELATIVE) {
        cursor_fail(cursor);
        return 0;
    }
    uint64_t value = cursor_fixed(cursor, size);
    return base + (format >= PE_SDATA2 ? (uint64_t)sign_extend(value, size * 8) : value);
}

struct index {
    uintptr_t entries_start;
    uint64_t count;
    struct cursor table;
};

static struct index read_index(struct cursor cursor)
{
    struct index index = {0};
    uint64_t version = cursor_fixed(&cursor, 1), start_encoding = cursor_fixed(&cursor, 1);
    uint64_t count_encoding = cursor_fixed(&cursor, 1), table_encoding = cursor_fixed(&cursor, 1);
    uintptr_t start = read_encoded(&cursor, start_encoding);
    index.entries_start = cursor.failed ? 0 : start;
    index.count = read_encoded(&cursor, count_encoding);
    index.table = cursor;
    // No linker writes the table in another encoding.
    bool usable = !cursor.failed && version == 1 && table_encoding == (PE_DATA_RELATIVE | PE_SDATA4) &&
                  index.count <= cursor_left(&cursor) / 8;
    return usable ? index : (struct index){index.entries_start};
}

uintptr_t eh_frame_start(struct cursor index)
{
    return read_index(index).entries_start;
}

// Returns the address of the last FDE that starts at or before `pc`, or 0.
static uintptr_t search_index(struct cursor bytes, uintptr_t pc)
{
    struct index index = read_index(bytes);
    uintptr_t base = (uintptr_t)bytes.at, found = 0;
    for (uint64_t low = 0, high = index.count; low < high;) {
        uint64_t middle = (low + high) / 2;
        int32_t pair[2];
        __builtin_memcpy(pair, index.table.at + middle * sizeof pair, sizeof pair);
        if (base + (uintptr_t)(intptr_t)pair[0] <= pc) {
            found = base + (uintptr_t)(intptr_t)pair[1];
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return found;
}

// Returns the content of the CIE or FDE at an address.
static struct cursor entry_at(struct cursor entries, uintptr_t address)
{
    cursor_take(&entries, address - (uintptr_t)entries.at);
    uint64_t size = cursor_fixed(&entries, 4);
    if (size == UINT32_MAX)
        size = cursor_fixed(&entries, 8);
    return cursor_take(&entries, size);
}

static bool read_common_entry(struct cursor cursor, struct common_entry *common)
{
    uint64_t id = cursor_fixed(&cursor, 4), version = cursor_fixed(&cursor, 1);
    struct cursor letters = cursor;
    while (cursor_fixed(&cursor, 1))
        continue;
    common->code_unit = cursor_varint(&cursor);
    common->data_unit = (uint64_t)cursor_signed_varint(&cursor);
    uint64_t return_register = version == 1 ? cursor_fixed(&cursor, 1) : cursor_varint(&cursor);

    uint64_t letter = cursor_fixed(&letters, 1);
    common->has_augmentation_data = letter == 'z';
    struct cursor data = letter == 'z' ? cursor_counted(&cursor) : cursor_take(&cursor, 0);
    for (; letter; letter = cursor_fixed(&letters, 1)) {
        if (letter == 'R')
            common->pointer_encoding = (uint8_t)cursor_fixed(&data, 1);
        else if (letter == 'P')
            read_encoded(&data, cursor_fixed(&data, 1) & PE_FORMAT_MASK);
        else if (letter == 'L')
            cursor_take(&data, 1);
        else if (letter == 'S')
            common->is_signal_frame = true;
        else if (letter != 'z')
            return false;
    }
    common->instructions = cursor;
    return !cursor.failed && !data.failed && id == 0 && (version == 1 || version == 3) &&
           return_register == DWARF_RETURN_ADDRESS;
}

// An offset that does not fit becomes one that no rule accepts.
static int32_t narrowed(uint64_t value)
{
    return (int64_t)value == (int32_t)value ? (int32_t)value : INT32_MAX;
}

static void set_register(struct cfi_state *state, uint64_t number, enum place place, uint64_t offset)
{
    struct saved_register saved = {place, narrowed(offset)};
    if (number == DWARF_BP)
        state->row.bp = saved;
    else if (number == DWARF_RETURN_ADDRESS)
        state->row.return_address = saved;
}

static void restore_register(struct cfi_state *state, uint64_t number)
{
    if (number == DWARF_BP)
        state->row.bp = state->initial.bp;
    else if (number == DWARF_RETURN_ADDRESS)
        state->row.return_address = state->initial.return_address;
}

// Understands only the expression that gcc writes for a function that realigns its stack: *(bp + offset).
static void define_cfa_by_expression(struct row *row, struct cursor expression)
{
    bool from_bp = cursor_fixed(&expression, 1) == OP_BP_PLUS;
    row->cfa_offset = narrowed((uint64_t)cursor_signed_varint(&expression));
    bool known = from_bp && cursor_fixed(&expression, 1) == OP_DEREF && !cursor_left(&expression);
    row->cfa_base = known ? CFA_STORED_NEAR_BP : CFA_OTHER;
}

static enum place place_of_expression(struct cursor expression)
{
    bool at_bp = cursor_left(&expression) == 2 && cursor_fixed(&expression, 2) == OP_BP_PLUS;
    return at_bp ? AT_BP : ELSEWHERE;
}

// Runs an instruction whose first operand is a register. Returns false for any other.
static bool run_register_instruction(struct cfi_state *state, unsigned instruction, struct cursor *code)
{
    uint64_t number = cursor_varint(code), unit = state->common->data_unit;
    switch (instruction) {
    case CFA_OFFSET_EXTENDED:
        set_register(state, number, BELOW_CFA, cursor_varint(code) * unit);
        return true;
    case CFA_OFFSET_EXTENDED_SF:
        set_register(state, number, BELOW_CFA, (uint64_t)cursor_signed_varint(code) * unit);
        return true;
    case CFA_RESTORE_EXTENDED:
        restore_register(state, number);
        return true;
    case CFA_UNDEFINED:
    case CFA_SAME_VALUE:
        set_register(state, number, instruction == CFA_UNDEFINED ? UNDEFINED : SAME, 0);
        return true;
    case CFA_REGISTER:
    case CFA_VAL_OFFSET:
    case CFA_VAL_OFFSET_SF:
        set_register(state, number, ELSEWHERE, cursor_varint(code));
        return true;
    case CFA_EXPRESSION:
        set_register(state, number, place_of_expression(cursor_counted(code)), 0);
        return true;
    case CFA_VAL_EXPRESSION:
        cursor_counted(code);
        set_register(state, number, ELSEWHERE, 0);
        return true;
    case CFA_DEF_CFA:
        state->row.cfa_offset = narrowed(cursor_varint(code));
        break;
    case CFA_DEF_CFA_SF:
        state->row.cfa_offset = narrowed((uint64_t)cursor_signed_varint(code) * unit);
        break;
    case CFA_DEF_CFA_REGISTER:
        break;
    default:
        return false;
    }
    state->row.cfa_base = number == DWARF_SP ? CFA_FROM_SP : number == DWARF_BP ? CFA_FROM_BP : CFA_OTHER;
    return true;
}

static bool run_instruction(struct cfi_state *state, struct cursor *code)
{
    const struct common_entry *common = state->common;
    unsigned byte = (unsigned)cursor_fixed(code, 1), operand = byte & 0x3f;
    unsigned instruction = byte & 0xc0 ? byte & 0xc0 : byte;
    switch (instruction) {
    case CFA_NOP:
        return true;
    case CFA_ADVANCE_LOC:
        state->location += operand * common->code_unit;
        return true;
    case CFA_ADVANCE_LOC1:
    case CFA_ADVANCE_LOC2:
    case CFA_ADVANCE_LOC4:
        state->location += cursor_fixed(code, 1 << (instruction - CFA_ADVANCE_LOC1)) * common->code_unit;
        return true;
    case CFA_SET_LOC:
        state->location = read_encoded(code, common->pointer_encoding);
        return true;
    case CFA_OFFSET:
        set_register(state, operand, BELOW_CFA, cursor_varint(code) * common->data_unit);
        return true;
    case CFA_RESTORE:
        restore_register(state, operand);
        return true;
    case CFA_REMEMBER_STATE:
        if (state->remembered_count == LENGTH(state->remembered))
            return false;
        state->remembered[state->remembered_count++] = state->row;
        return true;
    case CFA_RESTORE_STATE:
        if (state->remembered_count == 0)
            return false;
        state->row = state->remembered[--state->remembered_count];
        return true;
    case CFA_DEF_CFA_OFFSET:
        state->row.cfa_offset = narrowed(cursor_varint(code));
        return true;
    case CFA_DEF_CFA_OFFSET_SF:
        state->row.cfa_offset = narrowed((uint64_t)cursor_signed_varint(code) * common->data_unit);
        return true;
    case CFA_DEF_CFA_EXPRESSION:
        define_cfa_by_expression(&state->row, cursor_counted(code));
        return true;
    case CFA_GNU_ARGS_SIZE:
        cursor_varint(code);
        return true;
    default:
        return run_register_instruction(state, instruction, code);
    }
}

static bool run_until(struct cfi_state *state, struct cursor code, uintptr_t pc)
{
    while (cursor_left(&code) && state->location <= pc) {
        if (!run_instruction(state, &code))
            return false;
    }
    return !code.failed;
}

static unwind_rule rule_of_row(const struct row *row)
{
    const unwind_rule unsupported = rule_make(RULE_UNSUPPORTED, 0, 0);
    int64_t offset = row->cfa_offset, bp_depth = -(int64_t)row->bp.offset;
    if (row->return_address.place == UNDEFINED)
        return rule_make(RULE_OUTERMOST, 0, 0);
    if (row->return_address.place != BELOW_CFA || row->return_address.offset != -RETURN_ADDRESS_DEPTH)
        return unsupported;
    if (row->cfa_base == CFA_STORED_NEAR_BP && row->bp.place == AT_BP && offset < 0 &&
        -offset <= RULE_MAX_OFFSET)
        return rule_make(RULE_REALIGNED, (uint64_t)-offset, 0);
    if (row->cfa_base > CFA_FROM_BP || offset < 0 || offset > RULE_MAX_OFFSET)
        return unsupported;
    if (row->bp.place == SAME || row->bp.place == UNDEFINED)
        bp_depth = 0;
    else if (row->bp.place != BELOW_CFA || bp_depth <= RETURN_ADDRESS_DEPTH || bp_depth > RULE_MAX_BP_DEPTH ||
             bp_depth % 8)
        return unsupported;
    return rule_make(row->cfa_base == CFA_FROM_SP ? RULE_FROM_SP : RULE_FROM_BP, (uint64_t)offset,
                     (uint64_t)bp_depth);
}

// Moves `entry` from the start of an FDE's content to its instructions. Returns the function's size, or 0.
static uint64_t read_function(struct cursor entries, struct cursor *entry, struct common_entry *common,
                              uintptr_t *start)
{
    uintptr_t common_address = (uintptr_t)entry->at;
    common_address -= cursor_fixed(entry, 4);
    if (entry->failed || !read_common_entry(entry_at(entries, common_address), common))
        return 0;
    *start = read_encoded(entry, common->pointer_encoding);
    uint64_t size = read_encoded(entry, common->pointer_encoding & PE_FORMAT_MASK);
    if (common->has_augmentation_data)
        cursor_counted(entry);
    return entry->failed ? 0 : size;
}

uint64_t eh_frame_entry_function(struct cursor entries, uintptr_t address, uintptr_t *start)
{
    struct cursor entry = entry_at(entries, address);
    return read_function(entries, &entry, &(struct common_entry){0}, start);
}

unwind_rule eh_frame_rule(const struct eh_frame_tables *tables, uintptr_t pc)
{
    return eh_frame_entry_rule(tables->entries, search_index(tables->index, pc), pc);
}

unwind_rule eh_frame_entry_rule(struct cursor entries, uintptr_t address, uintptr_t pc)
{
    struct cursor entry = entry_at(entries, address);
    struct common_entry common = {0};
    uintptr_t start = 0;
    uint64_t size = read_function(entries, &entry, &common, &start);
    if (pc - start >= size)
        return rule_guessed();
    if (common.is_signal_frame)
        return rule_make(RULE_SIGNAL, 0, 0);

    struct cfi_state state = {.common = &common, .location = start, .row.cfa_base = CFA_OTHER};
    bool understood = run_until(&state, common.instructions, pc);
    state.initial = state.row;
    if (!understood || !run_until(&state, entry, pc))
        return rule_make(RULE_UNSUPPORTED, 0, 0);
    return rule_of_row(&state.row);
}

void eh_frame_make_index(struct cursor entries, struct eh_frame_index *index, size_t room)
{
    uintptr_t base = (uintptr_t)index, address = (uintptr_t)entries.at;
    *index = (struct eh_frame_index){{1, PE_PC_RELATIVE | PE_SDATA4, PE_UDATA4, PE_DATA_RELATIVE | PE_SDATA4},
                                     (int32_t)(address - (uintptr_t)&index->entries_start)};
    while (index->count < room) {
        struct cursor entry = entry_at(entries, address);
        if (!cursor_left(&entry))
            return;
        struct cursor fields = entry;
        struct common_entry common = {0};
        uint64_t distance = cursor_fixed(&fields, 4); // 0 in a CIE
        if (distance && read_common_entry(entry_at(entries, (uintptr_t)entry.at - distance), &common))
            index->entries[index->count++] = (struct eh_frame_index_entry){
                (int32_t)(read_encoded(&fields, common.pointer_encoding) - base), (int32_t)(address - base)};
        address = (uintptr_t)entry.end;
    }
}
