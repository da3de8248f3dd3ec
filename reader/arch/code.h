// Reads the few kinds of instruction that the heap's reader needs. Each architecture implements this in its
// own folder. The functions return 0 where the code is of another kind.
#pragma once

#include "share/elf/image.h"

// Returns the address that a function returns, if it does nothing else.
uint64_t code_returned_address(const struct byte_source *memory, uint64_t function);

// Returns the target of the call that ends at `return_address`.
uint64_t code_call_target(const struct byte_source *memory, uint64_t return_address);

// Returns where a stub in a procedure linkage table leads.
uint64_t code_stub_target(const struct byte_source *memory, uint64_t stub);

// Returns the target of what would be a tail call, if an instruction starts at `address`.
uint64_t code_jump_target(const struct byte_source *memory, uint64_t address);
