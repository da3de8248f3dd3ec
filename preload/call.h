// Hooks on functions of any signature. Such a hook sees the call, and every register is kept for it.
// Unless it calls the original or answers, the call goes on afterwards with nothing of ours on the stack.
#pragma once

#include "preload/system.h"

typedef void call_hook(struct call *call);

// Runs the unhooked function, and returns the result that the program will get. It may leave by
// longjmp or an exception.
static inline uintptr_t call_original(struct call *call)
{
    // We do not know how many arguments lie on the stack, and a coroutine's may end right above them.
    uintptr_t first = (uintptr_t)call->stack_arguments, page_end = ROUND_UP(first, MACHINE_PAGE_SIZE);
    size_t words = MINIMUM((page_end - first) / sizeof(uintptr_t), CALL_STACK_WORDS);
    guest_call_original(
        call, words == CALL_STACK_WORDS || page_probe(page_end) == PAGE_READABLE ? CALL_STACK_WORDS : words);
    call->is_answered = true;
    return call->result;
}

// For a function whose arguments are all integers or pointers.
static inline uintptr_t call_original_again(struct call *call)
{
    guest_restore_arguments(call);
    return call_original(call);
}

// Returns to the program without running the function.
static inline void call_answer(struct call *call, uintptr_t result)
{
    call->result = result;
    call->is_answered = true;
}
