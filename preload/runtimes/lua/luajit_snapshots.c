#include "preload/runtimes/lua/luajit_snapshots.h"

#include <string.h>

// Only builds with GC64 are read. These are offsets in their traces and prototypes.
enum { SNAPSHOT_COUNT_AT = 10, IR_AT = 32, FIRST_CONSTANT_AT = 40, SNAPSHOTS_AT = 48, ENTRIES_AT = 56 };
enum { STACK_SIZE_AT = 102, CONSTANTS_AT = 32, UPVALUE_NAMES_AT = 88 };
enum { IR_SIZE = 8, IR_CONSTANTS_END = 0x7ffd }; // the references to nil, false and true follow the constants
enum { ENTRY_IS_LINK = 0x30000, ENTRY_SLOT_SHIFT = 24, FIRST_BASE = 2 };
enum { MOST_HELPERS = 96, MOST_CANDIDATES = 24, LONGEST_RANGE = 512 };

struct snapshot {
    uint32_t first_entry; // its entries are followed by its instruction
    uint16_t first_ir, machine_offset;
    uint8_t slots, top_slot, entry_count, exits;
};

struct helper {
    uintptr_t function;
    uint8_t argument_count, flags, result;
};

enum { HELPER_TAKES_THREAD = 1, RESULT_MASK = 0x1f };
enum { RESULT_STRING = 4, RESULT_POINTER = 9, RESULT_TABLE = 11, RESULT_INTEGER = 19 };

// What a call allocates. A new key may make its table grow.
enum product { MAKES_OTHER, MAKES_STRING, MAKES_TABLE, MAKES_KEY };

// An instruction that may have been compiled into the call.
struct candidate {
    uintptr_t next;
    uint8_t side, depth; // its callers are the first `depth` of that side's
    bool is_call; // a function may allocate anything, or nothing
};

struct search {
    struct luajit_position sides[2]; // of the snapshots before and after the call
    enum product product;
    struct candidate candidates[MOST_CANDIDATES];
    size_t count;
};

struct successors {
    uintptr_t next, target; // either may be 0
};

static const struct helper *helpers;

static bool is_helper(const struct helper *helper, uint8_t argument_count, uint8_t result)
{
    return lua_is_in_module(helper->function) && helper->argument_count == argument_count &&
           (helper->result & RESULT_MASK) == result;
}

void luajit_find_helpers(void)
{
    const struct elf_segments *segments = &lua_vm.segments;
    // Constant pointers need relocating, unless the program has a fixed address.
    uint32_t type = segments->bias ? PT_GNU_RELRO : PT_LOAD;
    helpers = NULL;
    for (const Elf64_Phdr *segment = NULL; (segment = elf_next_segment(segments, segment, type, PF_R));) {
        uintptr_t start = segments->bias + segment->p_vaddr, end = start + segment->p_filesz;
        for (uintptr_t at = ROUND_UP(start, 8); at + MOST_HELPERS * sizeof *helpers <= end; at += 8) {
            // The table opens with the functions that compare, search and make strings.
            const struct helper *first = (const struct helper *)at;
            if (is_helper(first, 2, RESULT_INTEGER) && is_helper(first + 1, 4, RESULT_POINTER) &&
                is_helper(first + 2, 3, RESULT_STRING)) {
                helpers = first;
                return;
            }
        }
    }
}

static enum product product_of(uintptr_t function)
{
    for (size_t i = 0; helpers && lua_is_in_module(function) && i < MOST_HELPERS; i++) {
        const struct helper *helper = &helpers[i];
        if (helper->function != function)
            continue;
        uint8_t result = helper->result & RESULT_MASK;
        return result == RESULT_STRING                                                       ? MAKES_STRING
               : result == RESULT_TABLE                                                      ? MAKES_TABLE
               : is_helper(helper, 3, RESULT_POINTER) && helper->flags & HELPER_TAKES_THREAD ? MAKES_KEY
                                                                                             : MAKES_OTHER;
    }
    return MAKES_OTHER;
}

// Counts the calls in this machine code that make the product.
static size_t count_calls(uintptr_t start, uintptr_t end, enum product product)
{
    size_t count = 0;
    for (uintptr_t after = start + LUAJIT_CALL_SIZE; after <= end; after++)
        count += product_of(luajit_callee(after)) == product;
    return count;
}

uintptr_t luajit_prototype_of(uintptr_t next)
{
    const struct luajit_offsets *at = luajit_offsets(true);
    uintptr_t header = next - LUAJIT_INSTRUCTION;
    while (opcode_at(header) < luajit.first_header_opcode)
        header -= LUAJIT_INSTRUCTION;
    // A built-in function is a header alone, in an array of them in the global state.
    uintptr_t prototype = header - at->code;
    return opcode_at(header) - luajit.first_header_opcode < LUA_HEADER_OPCODES &&
                   byte_at(prototype + at->type) == LUAJIT_PROTOTYPE && luajit_holds(at, prototype, next)
               ? prototype
               : 0;
}

const char *luajit_called_name(uintptr_t next)
{
    const struct luajit_offsets *at = luajit_offsets(true);
    uintptr_t prototype = luajit_prototype_of(next), call = next - LUAJIT_INSTRUCTION;
    if (!prototype || (opcode_at(call) != OP_CALL && opcode_at(call) != OP_CALLM))
        return NULL;
    // The arguments lie in higher slots, so the last instruction on the call's own slot loads the function.
    uintptr_t load = call - LUAJIT_INSTRUCTION;
    while (load > prototype + at->code && operand_a(load) != operand_a(call))
        load -= LUAJIT_INSTRUCTION;
    if (opcode_at(load) == OP_GGET || opcode_at(load) == OP_TGETS) {
        uintptr_t index = opcode_at(load) == OP_GGET ? operand_d(load) : operand_c(load);
        return (const char *)word_at(word_at(prototype + CONSTANTS_AT) - (index + 1) * 8) +
               luajit.string_header;
    }
    const char *name =
        opcode_at(load) == OP_UGET ? (const char *)word_at(prototype + UPVALUE_NAMES_AT) : NULL;
    for (size_t i = 0; name && i < operand_d(load); i++)
        name += strlen(name) + 1;
    return name;
}

static bool add_call(struct luajit_position *position, uintptr_t next)
{
    if (position->depth == LUAJIT_MAX_INLINED || next % LUAJIT_INSTRUCTION ||
        !range_is_readable(next - LUAJIT_INSTRUCTION, LUAJIT_INSTRUCTION))
        return false;
    if (luajit_prototype_of(next))
        position->next[position->depth++] = next;
    return true;
}

// The last instruction of this position is the one that would run next.
static bool read_snapshot(uintptr_t trace, const struct snapshot *snapshot, struct luajit_position *position)
{
    const uint32_t *entries = (const uint32_t *)word_at(trace + ENTRIES_AT) + snapshot->first_entry;
    position->depth = 0;
    for (size_t i = 0; i < snapshot->entry_count; i++) {
        uintptr_t reference = (uint16_t)entries[i];
        if (!(entries[i] & ENTRY_IS_LINK) || entries[i] >> ENTRY_SLOT_SHIFT < FIRST_BASE)
            continue;
        if (reference < u32_at(trace + FIRST_CONSTANT_AT) || reference >= IR_CONSTANTS_END)
            return false;
        // A link that is no instruction is the distance to a frame, which has an entry of its own.
        uintptr_t link = word_at(word_at(trace + IR_AT) + (reference + 1) * IR_SIZE);
        if (link % LUAJIT_INSTRUCTION == 0 && !add_call(position, link))
            return false;
    }
    uint64_t instruction_and_base;
    memcpy(&instruction_and_base, entries + snapshot->entry_count, sizeof instruction_and_base);
    return add_call(position, (instruction_and_base >> 8) + LUAJIT_INSTRUCTION) && position->depth;
}

static bool makes(uint8_t opcode, enum product product)
{
    return product == MAKES_STRING  ? opcode == OP_CAT
           : product == MAKES_TABLE ? opcode == OP_TNEW || opcode == OP_TDUP
           : product == MAKES_KEY   ? opcode == OP_GSET || (opcode >= OP_TSETV && opcode <= OP_TSETR)
                                    : false;
}

// Returns the instructions that may follow this one, without the jump back at a loop's end.
static struct successors successors_of(uintptr_t now)
{
    uint8_t opcode = opcode_at(now);
    uintptr_t next = now + LUAJIT_INSTRUCTION;
    if (opcode <= OP_ISF)
        return (struct successors){next + LUAJIT_INSTRUCTION, jump_target(next)};
    if (opcode == OP_JMP || opcode == OP_UCLO || opcode == OP_ISNEXT)
        return (struct successors){0, jump_target(now)};
    if (opcode == OP_FORI || opcode == OP_JFORI)
        return (struct successors){next, jump_target(now)};
    return (struct successors){leaves_function(opcode) ? 0 : next};
}

static bool has(const uint64_t *set, uintptr_t start, uintptr_t instruction)
{
    size_t index = (instruction - start) / LUAJIT_INSTRUCTION;
    return index < LONGEST_RANGE && set[index / 64] >> index % 64 & 1;
}

static void insert(uint64_t *set, uintptr_t start, uintptr_t instruction)
{
    size_t index = (instruction - start) / LUAJIT_INSTRUCTION;
    if (index < LONGEST_RANGE)
        set[index / 64] |= (uint64_t)1 << index % 64;
}

// Adds the candidates on the ways from `start` to `end`. If there is no such way, as when `end` is 0, it adds
// those on all ways out of the function or its loop. There may be several ways, since a branch on a value's
// type leaves no snapshot.
static void add_range(struct search *search, uint8_t side, size_t depth, uintptr_t start, uintptr_t end)
{
    uint64_t reached[LONGEST_RANGE / 64] = {1}, leads_to_end[LONGEST_RANGE / 64] = {0};
    const struct luajit_offsets *at = luajit_offsets(true);
    uintptr_t prototype = luajit_prototype_of(start + LUAJIT_INSTRUCTION);
    if (start == end || !prototype)
        return;
    uintptr_t limit =
        MINIMUM(start + (uintptr_t)LONGEST_RANGE * LUAJIT_INSTRUCTION,
                prototype + at->code + (uintptr_t)u32_at(prototype + at->code_size) * LUAJIT_INSTRUCTION);
    for (uintptr_t now = start; now < limit; now += LUAJIT_INSTRUCTION) {
        if (!has(reached, start, now) || now == end)
            continue;
        struct successors after = successors_of(now);
        // The snapshot at a comparison is of the branch that the trace did not take.
        if (end && (after.next == end || after.target == end)) {
            insert(leads_to_end, start, now);
            if (opcode_at(now) <= OP_ISNEP)
                continue;
        }
        insert(reached, start, ends_loop(opcode_at(now)) && end <= start ? 0 : after.next);
        insert(reached, start, after.target > now ? after.target : 0);
    }
    for (uintptr_t now = limit; (now -= LUAJIT_INSTRUCTION) >= start;) {
        struct successors after =
            has(reached, start, now) && now != end ? successors_of(now) : (struct successors){0};
        if (has(leads_to_end, start, after.next) || has(leads_to_end, start, after.target))
            insert(leads_to_end, start, now);
    }
    const uint64_t *taken = has(leads_to_end, start, start) ? leads_to_end : reached;
    for (uintptr_t now = start; now < limit && search->count < MOST_CANDIDATES; now += LUAJIT_INSTRUCTION) {
        if (!has(taken, start, now))
            continue;
        uint8_t opcode = opcode_at(now);
        // A concatenation may also grow the VM's buffer.
        bool is_call = (opcode >= OP_CALLM && opcode <= OP_ITERC) ||
                       (opcode == OP_CAT && search->product == MAKES_OTHER);
        if (is_call || makes(opcode, search->product))
            search->candidates[search->count++] =
                (struct candidate){now + LUAJIT_INSTRUCTION, side, (uint8_t)depth, is_call};
    }
}

static void find_candidates(struct search *search)
{
    const struct luajit_position *from = &search->sides[0], *to = &search->sides[1];
    uintptr_t code_at = luajit_offsets(true)->code;
    size_t shared = 0;
    while (shared + 1 < MINIMUM(from->depth, to->depth) && from->next[shared] == to->next[shared])
        shared++;
    bool is_same_function =
        to->depth && luajit_prototype_of(from->next[shared]) == luajit_prototype_of(to->next[shared]);
    for (size_t depth = from->depth; depth-- > shared;) {
        // A caller goes on after its call.
        uintptr_t start = from->next[depth] - (depth + 1 == from->depth ? LUAJIT_INSTRUCTION : 0);
        uintptr_t end = depth == shared && is_same_function ? to->next[depth] - LUAJIT_INSTRUCTION : 0;
        bool is_whole_loop = from->depth == to->depth && from->next[depth] == to->next[depth];
        add_range(search, 0, depth, start, is_whole_loop ? 0 : end);
    }
    for (size_t depth = shared + is_same_function; depth < to->depth; depth++)
        add_range(search, 1, depth, luajit_prototype_of(to->next[depth]) + code_at + LUAJIT_INSTRUCTION,
                  to->next[depth] - LUAJIT_INSTRUCTION);
}

static bool are_on_one_line(const struct search *search)
{
    const struct luajit_offsets *at = luajit_offsets(true);
    uintptr_t first = search->candidates[0].next, prototype = luajit_prototype_of(first);
    for (size_t i = 1; i < search->count; i++) {
        uintptr_t next = search->candidates[i].next;
        if (!luajit_holds(at, prototype, next) ||
            luajit_line(at, prototype, next) != luajit_line(at, prototype, first))
            return false;
    }
    return true;
}

// The call is one of `calls` between the snapshots that make its product, and `later` of them follow it.
static void choose(struct search *search, size_t calls, size_t later, struct luajit_position *position)
{
    size_t makers = 0;
    for (size_t i = 0; i < search->count; i++)
        makers += !search->candidates[i].is_call;
    if (makers >= calls) {
        size_t kept = 0;
        for (size_t i = 0; i < search->count; i++) {
            if (!search->candidates[i].is_call)
                search->candidates[kept++] = search->candidates[i];
        }
        search->count = kept;
    }
    if (!search->count) {
        *position = search->sides[0];
        position->is_exact = false;
        return;
    }
    // A snapshot follows each store and each foreign call, and what is stored is what stays. So in doubt, the
    // later candidates are preferred.
    const struct candidate *chosen =
        &search->candidates[search->count - 1 - MINIMUM(later, search->count - 1)];
    *position = search->sides[chosen->side];
    position->next[chosen->depth] = chosen->next;
    position->depth = chosen->depth + 1;
    position->is_exact = search->count == calls || are_on_one_line(search);
}

uintptr_t luajit_trace_caller(uintptr_t trace, uintptr_t c_frame)
{
    const struct luajit_offsets *at = luajit_offsets(true);
    if (lua_vm.has_short_references || !luajit.first_header_opcode)
        return 0;
    uintptr_t caller =
        word_at(luajit_trace_return_place(c_frame, *(const uint16_t *)(trace + STACK_SIZE_AT)));
    uintptr_t offset = caller - word_at(trace + at->machine_code);
    return offset >= LUAJIT_CALL_SIZE && offset <= u32_at(trace + at->machine_size) ? caller : 0;
}

bool luajit_locate(uintptr_t trace, uintptr_t caller, struct luajit_position *position)
{
    const struct luajit_offsets *at = luajit_offsets(true);
    const struct snapshot *now = (const struct snapshot *)word_at(trace + SNAPSHOTS_AT);
    const struct snapshot *end = now + *(const uint16_t *)(trace + SNAPSHOT_COUNT_AT);
    uintptr_t code = word_at(trace + at->machine_code), code_end = code + u32_at(trace + at->machine_size);
    // Builds from before March 2021 have no machine offsets, and so fail one of these checks.
    if (now == end || (uintptr_t)end != word_at(trace + ENTRIES_AT) || now->machine_offset)
        return false;
    while (now + 1 < end && code + now[1].machine_offset < caller)
        now++;
    struct search search = {.product = product_of(luajit_callee(caller))};
    if (!read_snapshot(trace, now, &search.sides[0]))
        return false;
    if (now + 1 < end) {
        code_end = MINIMUM(code_end, code + now[1].machine_offset);
        if (!read_snapshot(trace, now + 1, &search.sides[1]))
            search.sides[1].depth = 0;
    }
    find_candidates(&search);
    if (search.product == MAKES_OTHER)
        choose(&search, 1, 0, position);
    else
        choose(&search, count_calls(code + now->machine_offset, code_end, search.product),
               count_calls(caller, code_end, search.product), position);
    return true;
}
