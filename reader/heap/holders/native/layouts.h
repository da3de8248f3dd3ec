// Native types, reduced to what a walk of the heap needs: where their pointers are, what those are called,
// and what they point to.
#pragma once

#include "reader/heap/holders/steps.h"

enum layout_kind {
    LAYOUT_OPAQUE,
    LAYOUT_STRUCT, // also a union, whose members overlap
    LAYOUT_ARRAY,
    LAYOUT_POINTER, // it may be larger than a word, and then each of its words is such a pointer
    LAYOUT_ARRAY_POINTER, // it is known to point to an array
    LAYOUT_RANGE_POINTER, // it points to the first element in use, and a later word may point after the last
    LAYOUT_END_POINTER, // it points after the elements in use, which start the block
    LAYOUT_KINDS,
};

// Layout 0 is opaque, and stands for an unknown type.
struct layout {
    enum layout_kind kind;
    uint32_t name;
    uint64_t size; // 0 if it is unknown, or has no limit
    uint32_t target; // what it points to, or its elements' layout
    uint32_t first_member, member_count;
    uint32_t end_distance; // from a LAYOUT_RANGE_POINTER to that word
};

// A base class and the inner parts of a standard library have no name.
struct member {
    uint64_t offset;
    uint32_t layout, name;
};

enum { MOST_MEMBERS = 4096, MOST_END_DISTANCE = 64 };

// What lies at an offset in a layout.
struct field {
    uint32_t label, target;
    enum layout_kind kind; // of the pointer, or LAYOUT_OPAQUE for anything else
    uint32_t end_distance;
};

// The layouts may contain one another in any way, since debug data is not trusted.
struct layouts {
    struct steps *steps; // has the names
    VECTOR(struct layout) list;
    VECTOR(struct member) members;
    VECTOR(struct field) fields;
    struct id_map field_ids;
    uint64_t searches, tries; // for fields, and of members
    bool is_cut; // the searches took too long, so some fields lack their members
};

void layouts_init(struct layouts *layouts, struct steps *steps);
void layouts_deinit(struct layouts *layouts);

uint32_t layouts_add(struct layouts *layouts, struct layout layout);

// With `is_element`, the label starts with STEP_ELEMENTS.
struct field layouts_field(struct layouts *layouts, uint32_t layout, uint64_t offset, bool is_element);

// Returns true for a structure that ends with an array of no fixed length.
bool layouts_is_open(const struct layouts *layouts, uint32_t layout);
