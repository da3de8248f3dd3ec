// Makes sense of the library's records about the layers beside the heap.
#pragma once

#include "reader/record/events.h"

// `at` is a whole record of a kind from WIRE_LAYER_ALLOCATE on. False if it makes no sense.
bool layer_events_take(struct events *events, struct event_stream *stream, const uint64_t *at);
