// Loads a copy of the unwind tables from a module's file. Addresses here are the file's, before relocation.
#pragma once

#include "share/elf/build_id.h"
#include "share/elf/eh_frame.h"

struct unwind_tables {
    struct build_id build_id;
    uint64_t mapped_address; // the address of the file offset that was given to init
    uint8_t *bytes; // NULL if the file has no tables
    uint64_t address; // the address of `bytes`
    struct eh_frame_tables tables;
};

// `offset` is the file offset at which a mapping of the code starts. Returns false if the file is not ELF, or
// has no code there. With an offset of 0 the tables are loaded in any case.
bool unwind_tables_init(struct unwind_tables *tables, int fd, uint64_t offset);
void unwind_tables_deinit(struct unwind_tables *tables);

// Returns a guessed rule if the file has no tables.
unwind_rule unwind_tables_rule(const struct unwind_tables *tables, uint64_t pc);
