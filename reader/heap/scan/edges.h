// Every pointer that the scan finds, with its place. Holders are worked out from these alone, so that the
// program's memory can be released first.
#pragma once

#include "reader/heap/scan/graph.h"

// An offset that is too large to store, or that comes from a tagged pointer.
enum { OFFSET_UNKNOWN = -1U };

// The scan gives the two offsets. holders/native/walk.h replaces them, since a heap has too many edges for a
// copy.
struct edge {
    uint32_t target;
    union {
        uint32_t offset; // of the pointer in its block
        uint32_t label;
    };
    union {
        uint32_t target_offset; // of the byte that it points to
        uint32_t weakness;
    };
};

struct root_pointer {
    uint64_t where; // as in struct holder
    uint32_t target, target_offset;
    enum root_kind kind;
};

// A zeroed structure is ready for use.
struct edges {
    VECTOR(uint32_t) first; // where each block's edges start in `list`; see edges_start()
    VECTOR(struct edge) list;
    VECTOR(struct root_pointer) roots;
    bool is_too_large;
};

static inline uint32_t edge_offset(uint64_t offset)
{
    return (uint32_t)MINIMUM(offset, OFFSET_UNKNOWN);
}

// The edges will be read at random. Room that stays unused takes no memory.
static inline void edges_reserve(struct edges *edges, uint32_t blocks)
{
    vector_reserve(&edges->first, (size_t)blocks + 2);
    vector_reserve(&edges->list, (size_t)blocks + 1);
    with_huge_pages(edges->first.items);
    with_huge_pages(edges->list.items);
}

// Ends the edges of all blocks before this one.
static inline void edges_start(struct edges *edges, uint32_t block)
{
    while (edges->first.count <= block)
        vector_push(&edges->first, (uint32_t)edges->list.count);
}

static inline bool edges_have_room(struct edges *edges)
{
    edges->is_too_large |= edges->list.count + edges->roots.count >= UINT32_MAX;
    return !edges->is_too_large;
}

// Blocks must come in order. Of a long run of pointers to one block, only the first few are kept.
static inline void edges_add(struct edges *edges, uint32_t from, struct edge edge)
{
    enum { LONGEST_RUN = 8 };
    edges_start(edges, from);
    size_t run = 0, own = edges->list.count - edges->first.items[from];
    while (run < MINIMUM(own, LONGEST_RUN) &&
           edges->list.items[edges->list.count - 1 - run].target == edge.target)
        run++;
    if (from != edge.target && run < LONGEST_RUN && edges_have_room(edges))
        vector_push(&edges->list, edge);
}

static inline void edges_add_root(struct edges *edges, struct root_pointer root)
{
    if (edges_have_room(edges))
        vector_push(&edges->roots, root);
}

static inline void edges_deinit(struct edges *edges)
{
    vector_deinit(&edges->first);
    vector_deinit(&edges->list);
    vector_deinit(&edges->roots);
}
