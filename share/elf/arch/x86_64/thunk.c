// A thunk is:   lea moved(%rip), %r8;  jmp hook;  moved: the displaced instructions;  jmp back
// With a bypass, calls enter between "jmp hook" and "moved", at a test that may branch to the start.
#include "share/elf/thunk.h"

#include <Zydis/Zydis.h>
#include <assert.h>
#include <string.h>
#include <sys/syscall.h>

enum { GUARD_LITERALS = 24, MOVED_CODE_OFFSET = 96, OPCODE_TRAP = 0xcc };
// These literals follow the moved code, which takes at most 40 bytes.
enum { FAR_HOOK_LITERAL = THUNK_SIZE - 24, TABLE_LITERAL = THUNK_SIZE - 16, RETURN_LITERAL = THUNK_SIZE - 8 };
enum { IF_ZERO = 0x74, IF_NOT_ZERO = 0x75, IF_NOT_ABOVE = 0x76 };

// Opcodes that are followed by a 32-bit distance.
#define JUMP "\xe9"
#define JUMP_THROUGH "\xff\x25"
#define PUSH_FROM "\xff\x35"
#define ADD_TO_RAX "\x48\x03\x05"
#define ADD_TO_R10 "\x4c\x03\x15"
#define LEA_R8 "\x4c\x8d\x05"
#define LEA_R9 "\x4c\x8d\x0d"

struct instruction {
    uint64_t address, end;
    const uint8_t *bytes;
    ZydisDecodedInstruction decoded;
};

struct emitter {
    struct patch *patch;
    size_t used;
    bool out_of_reach;
};

static bool decode(const struct function_code *function, uint64_t address, struct instruction *instruction)
{
    ZydisDecoder decoder;
    size_t offset = address - function->address, available = function->size + FUNCTION_CODE_SLACK;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (offset >= available ||
        ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, NULL, function->bytes + offset,
                                                  available - offset, &instruction->decoded)))
        return false;
    instruction->address = address;
    instruction->end = address + instruction->decoded.length;
    instruction->bytes = function->bytes + offset;
    return true;
}

static bool is_direct_branch(const struct instruction *instruction)
{
    return instruction->decoded.raw.imm[0].is_relative;
}

static uint64_t branch_target(const struct instruction *instruction)
{
    return instruction->end + instruction->decoded.raw.imm[0].value.u;
}

static bool has_relative_operand(const struct instruction *instruction)
{
    return !is_direct_branch(instruction) && instruction->decoded.attributes & ZYDIS_ATTRIB_IS_RELATIVE;
}

static uint64_t operand_address(const struct instruction *instruction)
{
    return instruction->end + (uint64_t)instruction->decoded.raw.disp.value;
}

static bool falls_through(const struct instruction *instruction)
{
    ZydisMnemonic mnemonic = instruction->decoded.mnemonic;
    return mnemonic != ZYDIS_MNEMONIC_RET && mnemonic != ZYDIS_MNEMONIC_JMP && mnemonic != ZYDIS_MNEMONIC_UD2;
}

static void emit(struct emitter *emitter, const void *bytes, size_t size)
{
    memcpy(emitter->patch->code + emitter->used, bytes, size);
    emitter->used += size;
}

static bool fits_32_bits(uint64_t distance)
{
    return (int64_t)distance == (int32_t)distance;
}

// Sets the 32-bit distance at `offset` so that, counted from the end of the emitted code, it points at
// `target`.
static void point_at(struct emitter *emitter, size_t offset, uint64_t target)
{
    uint64_t distance = target - (emitter->patch->thunk + emitter->used);
    emitter->out_of_reach |= !fits_32_bits(distance);
    memcpy(emitter->patch->code + offset, &distance, 4);
}

static void emit_relative(struct emitter *emitter, const char *opcode, uint64_t target)
{
    emit(emitter, opcode, strlen(opcode));
    emitter->used += 4;
    point_at(emitter, emitter->used - 4, target);
}

// Emits an instruction whose operand is a 64-bit value, which is stored at `literal` in the thunk.
static void emit_with_literal(struct emitter *emitter, const char *opcode, size_t literal, uint64_t value)
{
    memcpy(emitter->patch->code + literal, &value, sizeof value);
    emit_relative(emitter, opcode, emitter->patch->thunk + literal);
}

#define EMIT(emitter, bytes) emit(emitter, bytes, sizeof(bytes) - 1)

// Emits a conditional jump to the hook call at the thunk's start.
static void emit_to_hook_if(struct emitter *emitter, uint8_t short_jump)
{
    emit(emitter, (uint8_t[]){short_jump, (uint8_t)(0 - (emitter->used + 2))}, 2);
}

// Subtracts the size in %r11 from the thread's countdown. It stores the value that it tested, so a signal
// handler cannot make the countdown wrap.
static void emit_countdown(struct emitter *emitter, uint64_t threads)
{
    const int32_t factor = THREAD_KEY_FACTOR, mask = ((1 << THREAD_BUCKET_BITS) - 1) << THREAD_STATE_BITS;
    _Static_assert(THREAD_BUCKET_SHIFT - THREAD_STATE_BITS == 26 && THREAD_COUNTDOWN_AT == 8,
                   "the code below");
    EMIT(emitter, "\x4d\x85\xdb"); // test %r11, %r11
    emit_to_hook_if(emitter, IF_ZERO);
    // This computes thread_key_of and thread_bucket_of.
    EMIT(emitter, "\x64\x48\x69\x04\x25\0\0\0\0"); // imul $factor, %fs:0, %rax
    emit(emitter, &factor, 4);
    EMIT(emitter, "\x49\x89\xc2\x49\xc1\xea\x1a"); // mov %rax, %r10;  shr $26, %r10
    EMIT(emitter, "\x41\x81\xe2"); // and $mask, %r10d
    emit(emitter, &mask, 4);
    emit_with_literal(emitter, ADD_TO_R10, TABLE_LITERAL, threads);
    EMIT(emitter, "\x49\x39\x02"); // cmp %rax, (%r10)
    emit_to_hook_if(emitter, IF_NOT_ZERO);
    EMIT(emitter, "\x49\x8b\x42\x08"); // mov 8(%r10), %rax
    EMIT(emitter, "\x4c\x29\xd8"); // sub %r11, %rax
    emit_to_hook_if(emitter, IF_NOT_ABOVE);
    EMIT(emitter, "\x49\x89\x42\x08"); // mov %rax, 8(%r10)
}

static void emit_to_hook_for_call(struct emitter *emitter, int32_t number)
{
    emit(emitter, number <= INT8_MAX ? "\x83\xff" : "\x81\xff", 2); // cmp $number, %edi
    emit(emitter, &number, number <= INT8_MAX ? 1 : 4);
    emit_to_hook_if(emitter, IF_ZERO);
}

static void emit_to_hook_for_calls(struct emitter *emitter, int32_t first, int32_t last)
{
    emit(emitter, first <= INT8_MAX ? "\x8d\x47" : "\x8d\x87", 2); // lea -first(%rdi), %eax
    emit(emitter, &(int32_t){-first}, first <= INT8_MAX ? 1 : 4);
    emit(emitter, (uint8_t[]){0x83, 0xf8, (uint8_t)(last - first)}, 3); // cmp $(last - first), %eax
    emit_to_hook_if(emitter, IF_NOT_ABOVE);
}

// A bypass changes only %rax, %r10, %r11 and the flags, which no call preserves.
static void emit_bypass(struct emitter *emitter, struct hook_call hook)
{
    switch (hook.bypass) {
    case BYPASS_MALLOC:
    case BYPASS_CALLOC:
        EMIT(emitter, "\x49\x89\xfb"); // mov %rdi, %r11
        if (hook.bypass == BYPASS_CALLOC)
            EMIT(emitter, "\x4c\x0f\xaf\xde"); // imul %rsi, %r11
        emit_countdown(emitter, hook.datum);
        break;
    case BYPASS_FREE:
        // This computes sample_bucket_of.
        EMIT(emitter, "\x48\x89\xf8\x48\xc1\xe8\x10"); // mov %rdi, %rax;  shr $16, %rax
        EMIT(emitter, "\x31\xf8\xc1\xe8\x04"); // xor %edi, %eax;  shr $4, %eax
        EMIT(emitter, "\x0f\xb7\xc0"); // movzwl %ax, %eax
        emit_with_literal(emitter, ADD_TO_RAX, TABLE_LITERAL, hook.datum);
        EMIT(emitter, "\x80\x38\x00"); // cmpb $0, (%rax)
        emit_to_hook_if(emitter, IF_NOT_ZERO);
        break;
    case BYPASS_EMPTY_REALLOC:
        EMIT(emitter, "\x48\x85\xff"); // test %rdi, %rdi
        emit_to_hook_if(emitter, IF_NOT_ZERO);
        EMIT(emitter, "\x48\x89\xf7"); // mov %rsi, %rdi
        emit_relative(emitter, JUMP, hook.datum);
        break;
    case BYPASS_SYSCALL:
        // These fill all the room between a guard's literals and the moved code. The ranges also hold fork
        // and seccomp.
        emit_to_hook_for_calls(emitter, SYS_clone, SYS_execve);
        emit_to_hook_for_calls(emitter, SYS_setns, SYS_execveat);
        emit_to_hook_for_call(emitter, SYS_mprotect);
        emit_to_hook_for_call(emitter, SYS_prctl);
        emit_to_hook_for_call(emitter, SYS_unshare);
        emit_to_hook_for_call(emitter, SYS_clone3);
        break;
    case BYPASS_FIRST_ARGUMENT:
        // This undoes what emit_hook_call does.
        EMIT(emitter, "\x48\x87\xca\x48\x87\xd6\x48\x87\xf7"); // xchg %rcx, %rdx;  %rdx, %rsi;  %rsi, %rdi
        break;
    case BYPASS_NONE:
        break;
    }
}

// Returns the offset at which calls enter the thunk. The bypass is placed so that it falls through into the
// moved code.
static size_t place_bypass(struct emitter *emitter, struct hook_call hook)
{
    struct patch trial_patch = *emitter->patch;
    struct emitter trial = {&trial_patch, 0, false};
    emit_bypass(&trial, hook);
    assert(!hook.guard || trial.used <= MOVED_CODE_OFFSET - GUARD_LITERALS - 3 * sizeof(uint64_t));
    emitter->used = MOVED_CODE_OFFSET - trial.used;
    emit_bypass(emitter, hook);
    return trial.used && hook.bypass != BYPASS_FIRST_ARGUMENT ? MOVED_CODE_OFFSET - trial.used : 0;
}

static void emit_hook_call(struct emitter *emitter, struct hook_call hook)
{
    uint64_t thunk = emitter->patch->thunk, moved = thunk + MOVED_CODE_OFFSET;
    uint64_t next = hook.guard ? hook.guard : hook.address;
    if (hook.bypass == BYPASS_FIRST_ARGUMENT) {
        enum { EXCHANGES_SIZE = 9 };
        EMIT(emitter, "\x48\x87\xf7\x48\x87\xd6\x48\x87\xca"); // xchg %rsi, %rdi;  %rdx, %rsi;  %rcx, %rdx
        moved -= EXCHANGES_SIZE;
    }
    if (hook.guard) {
        emit_with_literal(emitter, PUSH_FROM, GUARD_LITERALS + 8, moved);
        if (hook.has_datum)
            emit_with_literal(emitter, PUSH_FROM, GUARD_LITERALS, hook.datum);
        emit_with_literal(emitter, PUSH_FROM, GUARD_LITERALS + 16, hook.address);
    } else {
        emit_relative(emitter, hook.original_argument == 4 ? LEA_R8 : LEA_R9, moved);
    }
    if (fits_32_bits(next - (thunk + emitter->used + MACHINE_JUMP_SIZE)))
        emit_relative(emitter, JUMP, next);
    else
        emit_with_literal(emitter, JUMP_THROUGH, FAR_HOOK_LITERAL, next);
}

// Pushes the call's own return address and jumps, so that exceptions and debuggers, which have no
// unwind data for a thunk, never meet one on the stack.
static bool move_call(struct emitter *emitter, const struct instruction *call)
{
    if (call->end < emitter->patch->site + MACHINE_JUMP_SIZE ||
        !(is_direct_branch(call) || has_relative_operand(call)))
        return false;
    emit_with_literal(emitter, PUSH_FROM, RETURN_LITERAL, call->end);
    if (is_direct_branch(call))
        emit_relative(emitter, JUMP, branch_target(call));
    else
        emit_relative(emitter, JUMP_THROUGH, operand_address(call));
    return true;
}

static bool move_instruction(struct emitter *emitter, const struct instruction *instruction)
{
    const ZydisDecodedInstruction *decoded = &instruction->decoded;
    if (decoded->mnemonic == ZYDIS_MNEMONIC_CALL)
        return move_call(emitter, instruction);
    if (decoded->mnemonic == ZYDIS_MNEMONIC_SYSCALL || decoded->mnemonic == ZYDIS_MNEMONIC_INT3)
        return false;
    if (is_direct_branch(instruction)) {
        unsigned family = decoded->opcode & 0xf0;
        char conditional[] = {0x0f, (char)(0x80 | (decoded->opcode & 0x0f)), 0};
        if (decoded->mnemonic != ZYDIS_MNEMONIC_JMP && family != 0x70 && family != 0x80)
            return false; // loop and jrcxz have no long form
        emit_relative(emitter, decoded->mnemonic == ZYDIS_MNEMONIC_JMP ? JUMP : conditional,
                      branch_target(instruction));
        return true;
    }
    size_t start = emitter->used;
    emit(emitter, instruction->bytes, decoded->length);
    if (has_relative_operand(instruction))
        point_at(emitter, start + decoded->raw.disp.offset, operand_address(instruction));
    return true;
}

static bool is_padding(const struct function_code *function, uint64_t from, uint64_t to)
{
    struct instruction filler;
    for (; from < to; from = filler.end) {
        if (!decode(function, from, &filler) ||
            (filler.decoded.mnemonic != ZYDIS_MNEMONIC_NOP && filler.decoded.mnemonic != ZYDIS_MNEMONIC_INT3))
            return false;
    }
    return true;
}

static bool has_branch_into(const struct function_code *function, uint64_t site)
{
    struct instruction instruction;
    for (uint64_t at = function->address; at < function->address + function->size; at = instruction.end) {
        if (!decode(function, at, &instruction))
            return false;
        uint64_t target = is_direct_branch(&instruction) ? branch_target(&instruction) : 0;
        if (target > site && target < site + MACHINE_JUMP_SIZE)
            return true;
    }
    return false;
}

static bool move_first_instructions(struct emitter *emitter, const struct function_code *function,
                                    struct error *error)
{
    uint64_t site = emitter->patch->site, at = site;
    while (at < site + MACHINE_JUMP_SIZE) {
        struct instruction instruction;
        emitter->patch->moved_to[at - site] = (uint8_t)emitter->used;
        if (!decode(function, at, &instruction) || !move_instruction(emitter, &instruction))
            return fail(error, "its first instructions cannot be moved");
        at = instruction.end;
        if (!falls_through(&instruction))
            return is_padding(function, at, site + MACHINE_JUMP_SIZE) ||
                   fail(error, "it is shorter than a jump");
    }
    emit_relative(emitter, JUMP, at);
    return true;
}

bool thunk_build(struct patch *patch, const struct function_code *function, uint64_t thunk,
                 struct hook_call hook, struct error *error)
{
    struct instruction first;
    struct emitter emitter = {patch, 0, false};
    // An indirect call must still land on endbr64, so the jump goes after it.
    bool has_landing_pad =
        decode(function, function->address, &first) && first.decoded.mnemonic == ZYDIS_MNEMONIC_ENDBR64;
    *patch = (struct patch){.site = has_landing_pad ? first.end : function->address, .thunk = thunk};
    if (has_branch_into(function, patch->site))
        return fail(error, "it branches into its own first bytes");

    memset(patch->code, OPCODE_TRAP, sizeof patch->code);
    emit_hook_call(&emitter, hook);
    uint64_t entry = thunk + place_bypass(&emitter, hook);
    if (!move_first_instructions(&emitter, function, error))
        return false;
    uint64_t distance = entry - (patch->site + MACHINE_JUMP_SIZE);
    if (emitter.out_of_reach || !fits_32_bits(distance))
        return fail(error, "no free page is near enough to it");
    memcpy(patch->original, function->bytes + (patch->site - function->address), sizeof patch->original);
    patch->jump[0] = (uint8_t)JUMP[0];
    memcpy(patch->jump + 1, &distance, 4);
    return true;
}

bool function_forwards(const struct function_code *function, uint64_t *next)
{
    struct instruction instruction;
    for (uint64_t at = function->address; at < function->address + function->size; at = instruction.end) {
        if (!decode(function, at, &instruction))
            return false;
        if (instruction.decoded.meta.branch_type == ZYDIS_BRANCH_TYPE_NONE && falls_through(&instruction))
            continue;
        *next = is_direct_branch(&instruction) ? branch_target(&instruction) : 0;
        return instruction.decoded.mnemonic == ZYDIS_MNEMONIC_JMP &&
               (*next || has_relative_operand(&instruction));
    }
    return false;
}
