// Makes sense of the library's records about the layers beside the heap.
#pragma once

#include "reader/record/events.h"

// `at` is a whole record of a kind from WIRE_LAYER_ALLOCATE on. False if it makes no sense.
bool layer_events_take(struct events *events, struct event_stream *stream, const uint64_t *at);

static inline uint64_t layer_origin_key(const struct wire_layer_block *record, uint32_t thread,
                                        enum source id, uint32_t group)
{
    bool is_realloc = (record->stamp & WIRE_KIND_MASK) == WIRE_LAYER_RESIZE;
    return origin_key(record->stack + group * 0x9e3779b97f4a7c15, thread, record->size, id << 8 | is_realloc);
}
