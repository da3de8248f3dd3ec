#include "reader/heap/holders/scripts/object_queue.h"

#include "share/util/ranges.h"

enum { PART_BLOCKS = 1 << 14 };

void object_queue_push(struct object_queue *queue, const struct block_index *index,
                       struct script_object object)
{
    uint64_t offset = object.address - index->blocks[object.block].start;
    while (queue->parts.count <= object.block / PART_BLOCKS)
        vector_push(&queue->parts, (struct object_part){0});
    struct object_part *part = &queue->parts.items[object.block / PART_BLOCKS];
    packed_queue_push(&part->objects,
                      (struct four){{object.block, (uint32_t)(offset >> 32), (uint32_t)offset, object.kind}});
    if (!part->later++)
        vector_push(&queue->later, object.block / PART_BLOCKS);
}

static int compare_descending(const void *first, const void *second)
{
    return compare_starts(second, first);
}

static void start_round(struct object_queue *queue)
{
    __typeof__(queue->now) empty = queue->now;
    queue->now = queue->later;
    queue->later = empty;
    vector_sort(&queue->now, compare_descending);
    vector_for_each(number, &queue->now) {
        struct object_part *part = &queue->parts.items[*number];
        part->now = part->later;
        part->later = 0;
    }
}

static void unpack_part(struct object_queue *queue, const struct block_index *index, struct object_part *part)
{
    enum { WORTH_FREEING = 256 };
    for (struct four four; part->now && packed_queue_take(&part->objects, &four); part->now--) {
        uint64_t offset = (uint64_t)four.numbers[1] << 32 | four.numbers[2];
        vector_push(&queue->sorted, (struct script_object){index->blocks[four.numbers[0]].start + offset,
                                                           four.numbers[0], four.numbers[3]});
    }
    if (!part->later && part->objects.done >= WORTH_FREEING)
        packed_queue_deinit(&part->objects);
    vector_sort(&queue->sorted, compare_descending);
}

bool object_queue_take(struct object_queue *queue, const struct block_index *index,
                       struct script_object *object)
{
    if (!queue->sorted.count && !queue->now.count)
        start_round(queue);
    if (!queue->sorted.count && queue->now.count)
        unpack_part(queue, index, &queue->parts.items[queue->now.items[--queue->now.count]]);
    if (!queue->sorted.count)
        return false;
    *object = queue->sorted.items[--queue->sorted.count];
    return true;
}

void object_queue_deinit(struct object_queue *queue)
{
    vector_for_each(part, &queue->parts)
        packed_queue_deinit(&part->objects);
    vector_deinit(&queue->parts);
    vector_deinit(&queue->now);
    vector_deinit(&queue->later);
    vector_deinit(&queue->sorted);
}
