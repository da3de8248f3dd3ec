// Empties the free lists that a copy of the type cannot bypass: those of numbers in arithmetic, of outgrown
// key tables, and of helpers such as bound methods. Where Python has a count at which it adds nothing to a
// list, that count then closes the list. Only the main interpreter's lists are changed.
#pragma once

#include "preload/base/module.h"

// None of these three needs the GIL. `float_dealloc` is Python's own. After a stop the lists are open, and
// stay untouched until the next resumption.
void python_list_heads_init(const struct loaded_module *module, void (*float_dealloc)(uintptr_t));
void python_list_heads_resume(void);
void python_list_heads_stop(bool module_is_gone);

// Finds the lists, unless that has been tried, and sweeps them if that is due. Call it from a deallocator.
void python_list_heads_find(void);

// Returns true if a list that no deallocator feeds is in use again.
bool python_list_heads_are_due(void);

// Empties the lists and closes those that can be. Call it where Python could call its allocator for a new
// block.
void python_list_heads_sweep(void);
