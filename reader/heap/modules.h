// Answers questions about the ELF modules that are mapped in an address space.
#pragma once

#include "reader/heap/space.h"
#include "share/elf/unwind_rule.h"

// Returns the first region of the module that contains the address, counting its .bss, or NULL. Sets `offset`
// to the corresponding address in the module's file.
const struct region *module_at(struct space *space, uint64_t address, uint64_t *offset);

// Formats the address as "MODULE+0xOFFSET". The caller frees the text.
char *module_place(struct space *space, uint64_t address);

// Opens a region's file below `root`. Returns -1 unless it is the very file that was mapped.
int module_open_file(const struct space *space, const struct region *region, int root);

bool module_is_code(struct space *space, uint64_t address);

// Returns the end of the module that contains the address, counting its .bss, or 0.
uint64_t module_end(struct space *space, uint64_t address);

// Returns the symbol's address if a module starts at the region `first`, and defines and exports it, or else
// 0.
uint64_t module_symbol(struct space *space, const struct region *first, const char *name);

// Reads the rule for an instruction from the module's memory, so it needs no file. The rule is a guess if
// there is no unwind data with an index.
unwind_rule module_unwind_rule(struct space *space, uint64_t pc);
