// Reads the unwind rule for one instruction out of a module's .eh_frame.
// Safe anywhere: no locks, no allocation, no read outside the two spans.
#pragma once

#include "share/elf/unwind_rule.h"
#include "share/util/cursor.h"

struct eh_frame_tables {
    struct cursor index; // .eh_frame_hdr
    struct cursor entries; // from the start of .eh_frame to the end of its segment
};

// Where the index says that .eh_frame starts, or 0.
uintptr_t eh_frame_start(struct cursor index);

unwind_rule eh_frame_rule(const struct eh_frame_tables *tables, uintptr_t pc);

// .eh_frame_hdr as linkers write it. Addresses count from its start.
struct eh_frame_index {
    uint8_t format[4];
    int32_t entries_start;
    uint32_t count;
    struct eh_frame_index_entry {
        int32_t function, entry;
    } entries[];
};

// For a module that has none. `index` lies near `entries`; the caller then sorts it by function.
void eh_frame_make_index(struct cursor entries, struct eh_frame_index *index, size_t room);
