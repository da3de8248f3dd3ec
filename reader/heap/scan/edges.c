#include "reader/heap/scan/edges.h"

static void make_index(struct edge_lists *lists, size_t nodes)
{
    lists->bases = with_huge_pages(must_calloc(nodes / SECTION_NODES + 1, sizeof *lists->bases));
    lists->starts = with_huge_pages(must_calloc(nodes + 1, sizeof *lists->starts));
}

// The lists will be read at random. Room that stays unused takes no memory.
void edge_lists_init(struct edge_lists *lists, uint32_t most_nodes)
{
    enum { LIKELY_BYTES = 16 };
    *lists = (struct edge_lists){0};
    make_index(lists, most_nodes);
    vector_reserve(&lists->bytes, (size_t)most_nodes * LIKELY_BYTES + PACKED_ROOM);
    with_huge_pages(lists->bytes.items);
}

void edge_lists_deinit(struct edge_lists *lists)
{
    free(lists->bytes.items);
    free(lists->bases);
    free(lists->starts);
    free(lists->wide_starts.items);
    *lists = (struct edge_lists){0};
}

static void begin_list(struct edge_lists *lists, uint64_t start)
{
    size_t node = lists->begun++, first = ROUND_DOWN(node, SECTION_NODES);
    uint64_t *base = &lists->bases[node / SECTION_NODES];
    if (node == first)
        *base = start;
    if (unlikely(*base < WIDE_SECTION && start - *base > UINT16_MAX)) {
        for (size_t earlier = first; earlier < node; earlier++)
            vector_push(&lists->wide_starts, *base + lists->starts[earlier]);
        *base = WIDE_SECTION + lists->wide_starts.count - (node - first);
    }
    // Zeros are not stored, so that empty lists take no memory.
    if (unlikely(*base >= WIDE_SECTION))
        vector_push(&lists->wide_starts, start);
    else if (start != *base)
        lists->starts[node] = (uint16_t)(start - *base);
}

void edge_lists_end(struct edge_lists *lists, uint32_t node)
{
    while (lists->begun <= node)
        begin_list(lists, lists->bytes.count);
    lists->last_offset = 0;
}

void edge_lists_keep(struct edge_lists *lists, node_filter *is_kept, const void *context)
{
    AUTO(edge_lists) old = *lists;
    uint8_t *bytes = old.bytes.items;
    size_t size = 0;
    *lists = (struct edge_lists){0};
    make_index(lists, old.begun - 1);
    for (uint32_t node = 0; node < old.begun - 1; node++) {
        begin_list(lists, size);
        if (!is_kept(context, node))
            continue;
        struct edge_cursor list = edges_of(&old, node);
        memmove(bytes + size, list.at, edges_size(list));
        size += edges_size(list);
    }
    begin_list(lists, size);
    old.bytes.items = NULL;
    lists->bytes.count = size;
    lists->bytes.capacity = size + PACKED_ROOM;
    lists->bytes.items = must_reallocarray(bytes, lists->bytes.capacity, 1);
}

static size_t pack_queued(uint8_t *bytes, struct four queued)
{
    return pack_four(bytes,
                     (struct four){{0, queued.numbers[1], queued.numbers[2], zigzag32(queued.numbers[3])}});
}

void edge_lists_init_from(struct edge_lists *lists, uint32_t nodes, struct packed_queue *queue)
{
    AUTO_FREE size_t *next = with_huge_pages(must_calloc((size_t)nodes + 1, sizeof *next));
    uint8_t packed[PACKED_ROOM];
    struct four four;
    uint32_t from = queue->last_taken;
    for (size_t at = queue->done; at < queue->bytes.count;) {
        at += unpack_four(queue->bytes.items + at, &four);
        from += unzigzag32(four.numbers[0]);
        next[from] += pack_queued(packed, four);
    }
    edge_lists_init(lists, nodes);
    for (size_t node = 0; node <= nodes; node++) {
        size_t size = next[node];
        begin_list(lists, next[node] = lists->bytes.count);
        lists->bytes.count += size;
    }
    vector_reserve(&lists->bytes, lists->bytes.count + PACKED_ROOM);
    while (packed_queue_take(queue, &four)) {
        size_t size = pack_queued(packed, four);
        memcpy(lists->bytes.items + next[four.numbers[0]], packed, size);
        next[four.numbers[0]] += size;
    }
    packed_queue_deinit(queue);
}
