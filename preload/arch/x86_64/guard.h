// Guards stand between a thunk and its hook, and save the registers that the hook might change.
// See `struct hook_call` in share/elf/thunk.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

// These two call a hook with the function's own arguments, and preserve every register except the result.
void guard_with_result(void);
void guard_without_result(void);

enum { CALL_REGISTER_ARGUMENTS = 6, CALL_STACK_WORDS = 16 };

// A call that a thunk has diverted through guard_any. preload/base/call.h says how to use it.
struct call {
    _Alignas(16) uint8_t vector_registers[16][16];
    uintptr_t result, other_registers[8];
    const uintptr_t arguments[CALL_REGISTER_ARGUMENTS]; // the integer and pointer arguments
    uintptr_t is_answered;
    const uint64_t datum; // a value that memattach chose for this function
    const uintptr_t original;
    const uintptr_t *const stack_arguments;
};

void guard_any(void);
void guard_call_original(struct call *call, size_t stack_words);

static inline void guard_restore_arguments(struct call *call)
{
    for (size_t i = 0; i < CALL_REGISTER_ARGUMENTS; i++)
        call->other_registers[i] = call->arguments[i];
}

// Changes what the original function gets. `call->arguments` keeps what the program passed.
static inline void call_set_argument(struct call *call, size_t index, uintptr_t value)
{
    call->other_registers[index] = value;
}

static inline uintptr_t call_return_address(const struct call *call)
{
    return call->stack_arguments[-1];
}
