#include "reader/heap/scan/packed.h"

#include <sys/mman.h>

// Moving the rest each time would take quadratic time, so until half is done the pages are only discarded.
void packed_queue_release(struct packed_queue *queue)
{
    uint8_t *bytes = queue->bytes.items;
    size_t left = queue->bytes.count - queue->done, page = (size_t)getpagesize();
    if (left <= queue->done) {
        __typeof__(queue->bytes) rest = {0};
        vector_reserve(&rest, left + PACKED_ROOM);
        memcpy(rest.items, bytes + queue->done, rest.count = left);
        free(bytes);
        queue->bytes = rest;
        queue->done = queue->released = 0;
        return;
    }
    size_t start = queue->released + -(uintptr_t)(bytes + queue->released) % page;
    queue->released = start + ROUND_DOWN(queue->done - start, page);
    madvise(bytes + start, queue->released - start, MADV_DONTNEED);
}
