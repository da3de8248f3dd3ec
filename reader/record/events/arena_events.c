#include "reader/record/events/arena_events.h"

#include <string.h>

static void free_if_live(struct events *events, uint64_t address, enum free_reason reason)
{
    if (address && blocks_find(&events->tracker.blocks, address))
        tracker_free(&events->tracker, address, (struct free_info){events->now_us, .reason = reason});
}

bool arena_events_take(struct events *events, struct event_stream *stream, const uint64_t *at)
{
    struct tracker *heap = &events->tracker;
    uint64_t address = wire_untagged(at[1]), slice = ROUND_DOWN(address, WIRE_SLICE_SIZE);
    const struct block *block;
    switch (at[0] & WIRE_KIND_MASK) {
    case WIRE_HEAP_MOVING:
        block = blocks_find(&heap->blocks, address);
        stream->moving = block ? *block : (struct block){0};
        return true;
    case WIRE_HEAP_MOVED:
        // Another thread may have been given the address meanwhile.
        block = blocks_find(&heap->blocks, address);
        if (block && memcmp(block, &stream->moving, sizeof *block) == 0)
            free_if_live(events, address, REASON_REALLOC);
        return true;
    case WIRE_HEAP_DISCARD:
        free_if_live(events, address, REASON_RESET);
        return true;
    // A slice's address serves as an arena's number, all of which are lower.
    case WIRE_SLICE_BLOCK:
        if (slice)
            arenas_enter(&events->arenas, heap, slice, address);
        return true;
    case WIRE_SLICE_DISCARD:
        if (slice)
            arenas_reset(&events->arenas, heap, slice, UINT64_MAX, events->now_us);
        return true;
    case WIRE_ARENA_BLOCK:
        if (at[1] >> WIRE_VALUE_BITS)
            arenas_enter(&events->arenas, heap, at[1] >> WIRE_VALUE_BITS, address);
        return true;
    case WIRE_THREAD_ARENA:
        stream->arena = at[1] & WIRE_ARENA_MASK;
        return true;
    case WIRE_ARENA_RESET_BEGIN:
        // Another thread may get a destroyed arena's number before the call returns. So the reset gets a
        // microsecond of its own, and each block is clearly older or younger.
        stream->reset_began_us = ++events->now_us;
        return true;
    case WIRE_ARENA_RESET:
        if (at[1] & WIRE_ARENA_MASK)
            arenas_reset(&events->arenas, heap, at[1] & WIRE_ARENA_MASK, stream->reset_began_us,
                         events->now_us);
        return true;
    default:
        return false;
    }
}
