#include "reader/arch/code.h"

#include <string.h>

// An instruction that ends with a displacement from its own end.
struct form {
    const char *opcode;
    bool is_indirect; // the displacement leads to a word that holds the address
};

static const struct form load_result = {"\x48\x8d\x05"}; // lea x(%rip), %rax
static const struct form calls[] = {{"\xff\x15", true}, {"\xe8"}};
static const struct form jumps[] = {{"\xff\x25", true}, {"\xe9"}};
static const struct form bounded_jump = {"\xf2\xff\x25", true};

static uint64_t size_of(const struct form *form)
{
    return strlen(form->opcode) + sizeof(int32_t);
}

static uint64_t target_of(const struct byte_source *memory, uint64_t address, const struct form *form)
{
    uint8_t bytes[8];
    int32_t displacement;
    if (!memory->read(memory->context, address, bytes, size_of(form)) ||
        memcmp(bytes, form->opcode, strlen(form->opcode)) != 0)
        return 0;
    memcpy(&displacement, bytes + strlen(form->opcode), sizeof displacement);
    uint64_t target = address + size_of(form) + (uint64_t)(int64_t)displacement;
    return !form->is_indirect || memory->read(memory->context, target, &target, sizeof target) ? target : 0;
}

static uint64_t after_endbr(const struct byte_source *memory, uint64_t address)
{
    static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};
    uint8_t bytes[sizeof endbr64];
    bool has_one = memory->read(memory->context, address, bytes, sizeof bytes) &&
                   memcmp(bytes, endbr64, sizeof bytes) == 0;
    return has_one ? address + sizeof endbr64 : address;
}

// The function may set up a frame pointer first.
uint64_t code_returned_address(const struct byte_source *memory, uint64_t function)
{
    enum { LONGEST_PROLOGUE = 8 };
    uint64_t result = 0;
    for (uint64_t skipped = 0; skipped <= LONGEST_PROLOGUE && !result; skipped++)
        result = target_of(memory, function + skipped, &load_result);
    return result;
}

uint64_t code_call_target(const struct byte_source *memory, uint64_t return_address)
{
    uint64_t target = target_of(memory, return_address - size_of(&calls[0]), &calls[0]);
    return target ? target : target_of(memory, return_address - size_of(&calls[1]), &calls[1]);
}

uint64_t code_stub_target(const struct byte_source *memory, uint64_t stub)
{
    stub = after_endbr(memory, stub);
    uint64_t target = target_of(memory, stub, &jumps[0]);
    return target ? target : target_of(memory, stub, &bounded_jump);
}

uint64_t code_jump_target(const struct byte_source *memory, uint64_t address)
{
    uint64_t target = target_of(memory, address, &jumps[0]);
    return target ? target : target_of(memory, address, &jumps[1]);
}
