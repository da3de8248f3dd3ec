// Goes once through a module's DWARF, to find its variables and the definition of each structure. A unit may
// only declare a structure that another defines, and many units define the same one.
#pragma once

#include "share/util/id_map.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

struct dwarf_structure {
    Dwarf_Die die;
    bool is_library; // of the standard library of C++ or Rust
};

struct dwarf_variable {
    Dwarf_Die die;
    uint64_t address; // in the file, or in the module's thread-local data
    bool is_thread_local;
    const char *function; // that it is static in, or NULL
};

struct dwarf_index {
    VECTOR(struct dwarf_structure) structures;
    VECTOR(struct dwarf_variable) variables;
    VECTOR(Dwarf_Die) functions; // those that have code
    struct id_map by_die, by_name, by_definition, by_class_name;
    VECTOR(uint64_t) declared_names;
    struct id_map declarations;
    bool is_damaged;
};

// `dwarf` may be NULL. The index lasts as long as its process.
void dwarf_index_init(struct dwarf_index *index, Dwarf *dwarf);

// Also tells whether die_reference() has met a reference that leads nowhere.
bool dwarf_index_is_damaged(const struct dwarf_index *index);

// Returns the one definition that stands for this structure, class or union, or NULL.
const struct dwarf_structure *dwarf_index_definition(const struct dwarf_index *index, const Dwarf_Die *die);

// Finds a class with a vtable by its demangled name, or returns NULL.
const struct dwarf_structure *dwarf_index_class(const struct dwarf_index *index, const char *name);

static inline bool die_is_structure(Dwarf_Die *die)
{
    int tag = dwarf_tag(die);
    return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}

// Returns 0 if the attribute is missing.
uint64_t die_number(Dwarf_Die *die, unsigned attribute);
bool die_reference(Dwarf_Die *die, unsigned attribute, Dwarf_Die *target);

// NOLINTBEGIN(bugprone-macro-parentheses): `child` is being declared
#define for_each_child(child, parent) \
    for (Dwarf_Die child, *child##_left = dwarf_child(parent, &child) == 0 ? &child : NULL; child##_left; \
         child##_left = dwarf_siblingof(&child, &child) == 0 ? &child : NULL)
// NOLINTEND(bugprone-macro-parentheses)
