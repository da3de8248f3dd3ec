// The standard libraries' types whose DWARF does not say what they point to, such as a tree that keeps its
// nodes by a base class. Each gets a layout that does. Other library types need only lose their members'
// names.
#pragma once

#include "reader/heap/holders/native/layouts.h"

enum container_kind {
    CONTAINER_ARRAY, // its first two words point to the start and end of its elements
    CONTAINER_BUFFER, // one of its words does
    CONTAINER_DEQUE, // it points to pointers to arrays of elements
    CONTAINER_NODES, // it points to nodes, which have links and then an element
    CONTAINER_HASH, // likewise, but its first word points to an array of such pointers
    CONTAINER_STORAGE, // it is an element, after a header if it has one
    CONTAINER_WEAK, // it holds nothing
};

struct container {
    const char *name; // how the type's name starts
    enum container_kind kind;
    unsigned argument; // which of the template's types is that of the elements
    unsigned header_size; // what comes before an element, such as a node's links
};

// Returns NULL for any other type of the libraries.
const struct container *container_named(const char *name);

struct element {
    uint32_t layout;
    uint64_t size, alignment;
};

// Turns the layout `id`, which has its name and size, into that of the container.
void container_lay_out(const struct container *container, struct layouts *layouts, uint32_t id,
                       struct element element);
