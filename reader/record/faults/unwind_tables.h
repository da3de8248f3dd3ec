// A copy of the unwind tables in a module's file.
#pragma once

#include "share/elf/eh_frame.h"
#include "share/util/build_id.h"

struct unwind_tables {
    struct build_id build_id;
    uint64_t mapped_address; // in the file's terms, of the offset that was asked about
    uint8_t *bytes; // NULL where it has no tables
    uint64_t address; // in the file's terms, of `bytes`
    struct eh_frame_tables tables;
};

// `offset` is where in the file a mapping of its code starts. False if it is no ELF file.
bool unwind_tables_init(struct unwind_tables *tables, int fd, uint64_t offset);
void unwind_tables_deinit(struct unwind_tables *tables);

// `pc` is in the file's terms.
unwind_rule unwind_tables_rule(const struct unwind_tables *tables, uint64_t pc);
