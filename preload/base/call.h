// Helpers for hooks on functions of any signature. Such a hook receives the call with all registers saved.
// Unless it calls the original or answers the call, the original runs afterwards with no frame of ours on the
// stack.
#pragma once

#include "guard.h"
#include "preload/base/memory.h"

typedef void call_hook(struct call *call);

// Runs the original function and returns the result that the program will get. The original may leave by
// longjmp or an exception.
static inline uintptr_t call_original(struct call *call)
{
    // The number of stack arguments is unknown, and a coroutine's stack may end right above them.
    uintptr_t first = (uintptr_t)call->stack_arguments, page_end = ROUND_UP(first, MACHINE_MIN_PAGE_SIZE);
    size_t words = MINIMUM((page_end - first) / sizeof(uintptr_t), CALL_STACK_WORDS);
    guard_call_original(
        call, words == CALL_STACK_WORDS || page_probe(page_end) == PAGE_READABLE ? CALL_STACK_WORDS : words);
    call->is_answered = true;
    return call->result;
}

// Repeats the call. All of the function's arguments must be integers or pointers.
static inline uintptr_t call_original_again(struct call *call)
{
    guard_restore_arguments(call);
    return call_original(call);
}

// Makes the call return this result to the program.
static inline void call_answer(struct call *call, uintptr_t result)
{
    call->result = result;
    call->is_answered = true;
}
