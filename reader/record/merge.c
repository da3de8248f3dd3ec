#include "reader/record/merge.h"

struct head {
    uint64_t stamp;
    uint32_t stream;
};

// A binary heap, earliest first.
typedef VECTOR(struct head) head_heap;

static void sift_down(head_heap *heap, size_t at)
{
    struct head *heads = heap->items, moving = heads[at];
    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && wire_before(heads[child + 1].stamp, heads[child].stamp);
        if (!wire_before(heads[child].stamp, moving.stamp))
            break;
        heads[at] = heads[child];
    }
    heads[at] = moving;
}

// False if the stream has nothing that is due.
static bool read_head(const struct intake_stream *stream, uint64_t horizon, uint64_t latest, uint64_t *stamp)
{
    if (!stream->first)
        return false;
    *stamp = stream->first->packet.words[stream->first->from];
    return wire_before(*stamp, horizon) || wire_before(latest, *stamp);
}

static uint64_t second_earliest(const head_heap *heap, uint64_t horizon)
{
    uint64_t limit = horizon;
    for (size_t child = 1; child <= 2 && child < heap->count; child++) {
        if (wire_before(heap->items[child].stamp, limit))
            limit = heap->items[child].stamp;
    }
    return limit;
}

void merge_streams(struct intake *intake, struct events *events, uint64_t horizon, uint64_t latest)
{
    head_heap heap = {0};
    for (uint32_t index = 0; index < intake->streams.count; index++) {
        struct head head = {.stream = index};
        if (read_head(&intake->streams.items[index], horizon, latest, &head.stamp))
            vector_push(&heap, head);
    }
    for (size_t at = heap.count / 2; at-- > 0;)
        sift_down(&heap, at);

    while (heap.count) {
        struct head *head = &heap.items[0];
        struct intake_stream *stream = &intake->streams.items[head->stream];
        struct piece *piece = stream->first;
        const uint64_t *words = piece->packet.words, *from = words + piece->from, *to = words + piece->to;
        if (!piece->prefetched)
            events_prefetch(events, head->stream, from, to);
        piece->prefetched = true;
        piece->from =
            (uint32_t)(events_take(events, head->stream, from, to, second_earliest(&heap, horizon)) - words);
        if (piece->from == piece->to) {
            intake_drop_first(intake, stream);
            intake_beat(intake);
        }
        if (!read_head(stream, horizon, latest, &head->stamp))
            *head = heap.items[--heap.count];
        sift_down(&heap, 0);
    }
    vector_deinit(&heap);
}
