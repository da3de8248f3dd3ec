// Feeds the queued records of all streams to the decoder in the order of their stamps.
//
// No thread is ever waited for. Whatever an event depends on was published before that event was
// stamped; so once all that was published by some moment is queued, the events stamped before that
// moment are complete in their causes. Later ones stay queued for the next round.
#pragma once

#include "reader/record/events.h"
#include "reader/record/intake.h"

// `horizon` was read before the queues were filled and `latest` after. A stamp beyond that is not
// honest, and is not allowed to block its stream.
void merge_streams(struct intake *intake, struct events *events, uint64_t horizon, uint64_t latest);
