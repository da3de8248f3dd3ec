// Decodes the library's records about layers, which are the sources other than the heap.
#pragma once

#include "reader/record/events/state.h"

// `at` is a whole record whose kind is WIRE_LAYER_ALLOCATE or higher. Returns false if it is invalid.
bool layer_events_take(struct events *events, struct event_stream *stream, const uint64_t *at);

static inline uint64_t layer_bucket_key(const struct wire_layer_block *record, uint32_t thread,
                                        enum source id, uint32_t group)
{
    bool is_realloc = (record->stamp & WIRE_KIND_MASK) == WIRE_LAYER_RESIZE;
    return bucket_key(record->stack + group * 0x9e3779b97f4a7c15, thread, record->size, id << 8 | is_realloc);
}
