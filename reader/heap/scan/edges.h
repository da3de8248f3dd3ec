// The edges of a graph, packed, in a list for each node. The scan keeps its pointers in this way, and so do
// the walks that label them.
#pragma once

#include "machine.h"
#include "reader/heap/scan/packed.h"

// An offset that is too large to store, or that comes from a tagged pointer.
enum { OFFSET_UNKNOWN = -1U };

// A member that is 0 takes no room.
struct edge {
    uint32_t target;
    uint32_t offset; // of the pointer in its block
    uint32_t label;
    union {
        uint32_t target_offset; // of the byte that a pointer of the scan points to
        uint32_t weakness; // of a labelled edge
    };
};

static inline uint32_t edge_offset(uint64_t offset)
{
    return (uint32_t)MINIMUM(offset, OFFSET_UNKNOWN);
}

// Each list starts at its section's base, plus its own item of `starts`. The base of a section that is too
// long for those is instead WIDE_SECTION + an index into `wide_starts`.
enum { SECTION_NODES = 32 };
#define WIDE_SECTION ((uint64_t)1 << 63)

// A zeroed structure may be deinitialised.
struct edge_lists {
    VECTOR(uint8_t) bytes;
    uint64_t *bases;
    uint16_t *starts;
    VECTOR(uint64_t) wide_starts;
    size_t begun; // the number of lists whose start is set
    uint32_t last_offset; // in the last of those
};

// Edges are added in order of node, and can be read once edge_lists_end() has been called.
void edge_lists_init(struct edge_lists *lists, uint32_t most_nodes);
void edge_lists_deinit(struct edge_lists *lists);

// Ends the lists of all nodes before this one.
void edge_lists_end(struct edge_lists *lists, uint32_t node);

ALWAYS_INLINE void edge_lists_add(struct edge_lists *lists, uint32_t from, struct edge edge)
{
    if (lists->begun <= from)
        edge_lists_end(lists, from);
    vector_reserve(&lists->bytes, lists->bytes.count + PACKED_ROOM);
    lists->bytes.count +=
        pack_four(lists->bytes.items + lists->bytes.count,
                  (struct four){{edge.offset - lists->last_offset, zigzag32(edge.target - from), edge.label,
                                 zigzag32(edge.weakness)}});
    lists->last_offset = edge.offset;
}

typedef bool node_filter(const void *context, uint32_t node);

// Empties the lists of the other nodes, and frees their memory.
void edge_lists_keep(struct edge_lists *lists, node_filter *is_kept, const void *context);

// Edges that come in no order of node wait in a queue. They keep no `offset`.
ALWAYS_INLINE void edge_queue_push(struct packed_queue *queue, uint32_t from, struct edge edge)
{
    packed_queue_push(queue, (struct four){{from, zigzag32(edge.target - from), edge.label, edge.weakness}});
}

// Makes the lists from a queue, which it empties. Each keeps its order.
void edge_lists_init_from(struct edge_lists *lists, uint32_t nodes, struct packed_queue *queue);

ALWAYS_INLINE const uint8_t *edge_lists_start(const struct edge_lists *lists, size_t node)
{
    uint64_t base = lists->bases[node / SECTION_NODES];
    return lists->bytes.items + (unlikely(base >= WIDE_SECTION)
                                     ? lists->wide_starts.items[base - WIDE_SECTION + node % SECTION_NODES]
                                     : base + lists->starts[node]);
}

// What is left of a list. A search that ignores offsets need only save `at`. A zeroed cursor is at its end.
struct edge_cursor {
    const uint8_t *at, *end;
    uint32_t from, offset;
};

ALWAYS_INLINE struct edge_cursor edges_of(const struct edge_lists *lists, uint32_t node)
{
    return (struct edge_cursor){edge_lists_start(lists, node), edge_lists_start(lists, (size_t)node + 1),
                                node};
}

// Returns the bytes that are left. Each edge has at least one.
ALWAYS_INLINE size_t edges_size(struct edge_cursor cursor)
{
    return cursor.at == cursor.end ? 0 : (size_t)(cursor.end - cursor.at);
}

ALWAYS_INLINE bool edges_next(struct edge_cursor *cursor, struct edge *edge)
{
    struct four four;
    if (cursor->at == cursor->end)
        return false;
    cursor->at += unpack_four(cursor->at, &four);
    cursor->offset += four.numbers[0];
    *edge = (struct edge){cursor->from + unzigzag32(four.numbers[1]), cursor->offset, four.numbers[2],
                          .weakness = unzigzag32(four.numbers[3])};
    return true;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `item` is being declared
#define for_each_edge(item, cursor) \
    for (struct edge_cursor item##_left = (cursor); item##_left.at; item##_left.at = NULL) \
        for (struct edge item##_content, *item = &item##_content; edges_next(&item##_left, item);)
// NOLINTEND(bugprone-macro-parentheses)

// Finding a list takes one cache miss, and reading it another. So these two are called some time apart.
ALWAYS_INLINE void edge_lists_prefetch_start(const struct edge_lists *lists, uint32_t node)
{
    machine_prefetch(&lists->bases[node / SECTION_NODES]);
    machine_prefetch(&lists->starts[node]);
}

ALWAYS_INLINE void edge_lists_prefetch(const struct edge_lists *lists, uint32_t node)
{
    machine_prefetch(edge_lists_start(lists, node));
}

// What the edges of a short list lead to is prefetched before the list's turn, with this.
enum { FEW_EDGES_SIZE = 128 };

ALWAYS_INLINE struct edge_cursor edges_if_few(struct edge_cursor cursor)
{
    return edges_size(cursor) <= FEW_EDGES_SIZE ? cursor : (struct edge_cursor){0};
}

// For a long list, this gives a cursor that runs some edges ahead.
ALWAYS_INLINE struct edge_cursor edges_ahead(struct edge_cursor cursor)
{
    const uint8_t *start = cursor.at;
    if (edges_size(cursor) <= FEW_EDGES_SIZE)
        return (struct edge_cursor){0};
    for (struct edge edge; cursor.at - start < FEW_EDGES_SIZE;)
        edges_next(&cursor, &edge);
    return cursor;
}

// Returns 0 at the end.
ALWAYS_INLINE uint32_t edges_next_target(struct edge_cursor *cursor)
{
    struct edge edge;
    return edges_next(cursor, &edge) ? edge.target : 0;
}
