// Turns DWARF's types into layouts.
#pragma once

#include "reader/heap/holders/native/dwarf_index.h"
#include "reader/heap/holders/native/layouts.h"

struct unfinished_layout {
    Dwarf_Die die;
    uint32_t id;
    bool is_library;
};

// Set the first two fields and zero the rest. The structure lasts as long as its process.
struct dwarf_layouts {
    const struct dwarf_index *index;
    struct layouts *layouts;
    struct id_map by_die;
    VECTOR(struct unfinished_layout) unfinished;
};

// Returns the layout of a type, and adds those of all types that it leads to.
uint32_t dwarf_layouts_add(struct dwarf_layouts *converter, Dwarf_Die type);
