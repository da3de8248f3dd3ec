// Feeds the queued records of all streams to the decoder in the order of their stamps.
//
// The merge never waits for a thread. Any event on which another depends was published before that other
// event was stamped. So once everything that was published by some moment is queued, each event stamped
// before that moment has all of its causes in the queues. Later events stay queued for the next round.
#pragma once

#include "reader/record/events/events.h"
#include "reader/record/events/packet_queue.h"

// The clock gave `horizon` before the queues were filled, and `latest` afterwards. A stamp after `latest`
// cannot be true, and is not allowed to block its stream.
void merge_streams(struct packet_queue *queue, struct events *events, uint64_t horizon, uint64_t latest);
