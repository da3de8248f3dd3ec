// Reads the unwind rule for one instruction from a module's .eh_frame. It is safe anywhere: it takes no lock,
// allocates nothing, and reads nothing outside the two tables.
#pragma once

#include "share/elf/unwind_rule.h"
#include "share/util/cursor.h"

struct eh_frame_tables {
    struct cursor index; // .eh_frame_hdr
    struct cursor entries; // from the start of .eh_frame to the end of its segment
};

// Returns the address at which the index says that .eh_frame starts, or 0.
uintptr_t eh_frame_start(struct cursor index);

unwind_rule eh_frame_rule(const struct eh_frame_tables *tables, uintptr_t pc);

// These two take the address of one FDE, which must lie in `entries` with its CIE. The first returns the size
// of its function, or 0.
uint64_t eh_frame_entry_function(struct cursor entries, uintptr_t address, uintptr_t *start);
unwind_rule eh_frame_entry_rule(struct cursor entries, uintptr_t address, uintptr_t pc);

// This is .eh_frame_hdr as linkers write it. Addresses are relative to its start.
struct eh_frame_index {
    uint8_t format[4];
    int32_t entries_start;
    uint32_t count;
    struct eh_frame_index_entry {
        int32_t function, entry;
    } entries[];
};

// Builds an index for a module that has none. `index` must lie near `entries`, and the caller must then sort
// it by function.
void eh_frame_make_index(struct cursor entries, struct eh_frame_index *index, size_t room);
