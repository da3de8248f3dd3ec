// The functions whose unwind data the program has given to __register_frame or a relative, as compilers do
// for the code that they generate. Any thread may use the table at any time, without a lock. The data stays
// the program's, so the kernel is asked before each read.
#pragma once

#include "preload/base/memory.h"
#include "share/elf/unwind_rule.h"

#include <stdatomic.h>

// The table is a series of hash tables, each twice as large as the one before, so that few pages are touched.
enum { REGISTERED_FIRST_SIZE = 256, REGISTERED_SLOTS = REGISTERED_FIRST_SIZE * ((1 << 10) - 1) };

struct registered_function {
    _Atomic uintptr_t entry; // the address of its FDE, which is the key; 0 in a vacant slot
    _Atomic uintptr_t start, end; // `end` is set last and cleared first
};

// It starts zeroed.
struct registered_functions {
    _Atomic uint32_t used; // the slots from here on are vacant
    struct registered_function slots[REGISTERED_SLOTS];
};

// Returns rule_guessed() if no registered function has this address.
unwind_rule registered_rule(const struct registered_functions *table, uintptr_t pc);

// Is told of each range of code whose rules have changed.
struct registered_listener {
    void (*changed)(void *context, uintptr_t start, uintptr_t end);
    void *context;
};

// `data` is an .eh_frame section that ends with a zero, or one FDE, as LLVM's unwinder takes it. With
// `is_list` it is a null-terminated array of sections.
enum registered_result { REGISTERED_NEW, REGISTERED_BEFORE, REGISTERED_IN_PART };
enum registered_result registered_add(struct registered_functions *table, uintptr_t data, bool is_list,
                                      struct registered_listener listener);
void registered_remove(struct registered_functions *table, uintptr_t data,
                       struct registered_listener listener);
