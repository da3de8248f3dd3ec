#include "reader/record/events/merge.h"

#include "reader/record/events/batch.h"

// The unread part of a stream's first fragment.
struct head {
    uint64_t stamp;
    const uint64_t *at, *end;
    const struct fragment *last; // this round's last; `latest` does not cover those gathered since
    uint32_t stream;
};

// A binary heap with the earliest stamp first.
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

// Returns false if the stream's queue is empty.
static bool read_head(const struct stream_queue *stream, struct head *head)
{
    if (!stream->first)
        return false;
    head->at = stream->first->packet.words + stream->first->from;
    head->end = stream->first->packet.words + stream->first->to;
    head->stamp = *head->at;
    return true;
}

static bool is_due(uint64_t stamp, uint64_t horizon, uint64_t latest)
{
    return wire_before(stamp, horizon) || wire_before(latest, stamp);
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

// Moves on to the next fragment if this one is used up. Returns false if the stream has no more records for
// this round.
static bool advance(struct packet_queue *queue, struct head *head, uint64_t horizon, uint64_t latest)
{
    struct stream_queue *stream = &queue->streams.items[head->stream];
    if (head->at == head->end) {
        bool was_last = stream->first == head->last;
        packet_queue_drop_first(queue, stream);
        packet_queue_beat(queue);
        return !was_last && read_head(stream, head) && is_due(head->stamp, horizon, latest);
    }
    head->stamp = *head->at;
    if (likely(is_due(head->stamp, horizon, latest)))
        return true;
    stream->first->from = (uint32_t)(head->at - stream->first->packet.words);
    return false;
}

void merge_streams(struct packet_queue *queue, struct events *events, uint64_t horizon, uint64_t latest)
{
    head_heap heap = {0};
    struct batch batch = {events};
    events_have_streams(events, queue->streams.count);
    for (uint32_t index = 0; index < queue->streams.count; index++) {
        struct head head = {.last = queue->streams.items[index].last, .stream = index};
        if (read_head(&queue->streams.items[index], &head) && is_due(head.stamp, horizon, latest))
            vector_push(&heap, head);
    }
    for (size_t at = heap.count / 2; at-- > 0;)
        sift_down(&heap, at);

    while (heap.count) {
        struct head *head = &heap.items[0];
        head->at = batch_add(&batch, head->stream, head->at, head->end, second_earliest(&heap, horizon));
        if (!advance(queue, head, horizon, latest))
            *head = heap.items[--heap.count];
        sift_down(&heap, 0);
        if (unlikely(packet_queue_should_gather_ahead(queue))) {
            batch_flush(&batch);
            packet_queue_gather_ahead(queue);
        }
    }
    batch_flush(&batch);
    vector_deinit(&heap);
}
