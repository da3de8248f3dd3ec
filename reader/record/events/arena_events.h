// Decodes the records by which an allocator frees the heap's blocks without a free.
#pragma once

#include "reader/record/events/state.h"

// Takes a record from WIRE_HEAP_MOVING on. Returns false if it is invalid.
bool arena_events_take(struct events *events, struct event_stream *stream, const uint64_t *at);
