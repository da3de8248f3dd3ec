// Finds source lines and inlined calls in DWARF debug data.
#pragma once

#include "share/util/id_map.h"
#include "share/util/ranges.h"

#include <elfutils/libdw.h>
#include <stdbool.h>

struct debug_unit {
    Dwarf_Die die;
    bool indexed;
    range_list functions; // the value indexes `function_dies`
};

struct debug_info {
    Dwarf *dwarf;
    VECTOR(struct debug_unit) units;
    range_list unit_ranges;
    VECTOR(Dwarf_Die) function_dies;
    VECTOR(char *) qualified_names; // of inlined functions; NULL where the plain name serves
    struct id_map qualified_ids;
    const char *damage; // what libdw said of a part that it could not read, or NULL
};

struct source_place {
    const char *function; // mangled where it has such a name; NULL if unknown
    const char *file, *directory; // NULL if unknown; a relative file lies below the directory
    uint64_t line;
};

typedef VECTOR(struct source_place) source_places;

// `dwarf` may be NULL.
void debug_info_init(struct debug_info *info, Dwarf *dwarf);
// Does not close `dwarf`.
void debug_info_deinit(struct debug_info *info);

// Fills the empty list `places` with the function at this address and those inlined into it, outermost first.
void debug_info_locate(struct debug_info *info, uint64_t address, source_places *places);
