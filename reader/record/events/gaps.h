// Handles the gaps in which the library dropped events because the reader did not run. See wire.h.
//
// A block whose free was dropped would look leaked. The library adds each such free to a Bloom filter,
// and the blocks that match it are no longer tracked. All others stay exact.
#pragma once

#include "reader/record/events/events.h"

// It starts zeroed, and is zeroed again when it has ended.
struct gap {
    uint64_t *released; // our copy of the library's bits; NULL if there is no gap
    uint64_t start; // a stamp
    struct trace_gap facts;
};

// Returns false if no gap is open. Otherwise it adds the library's gap to `gap` and closes it, though the
// library may open it again at once. Every event that was dropped before a call that returns false is then in
// `gap`.
bool gap_close(struct gap *gap, struct wire_header *header);

// Takes the sources' names and the notes that found no room in a ring. `taken` has a flag for each.
enum { KEPT_TEXTS = MAX_SOURCES + WIRE_KEPT_NOTES };
void gaps_take_kept_texts(struct events *events, const struct wire_header *header, bool taken[KEPT_TEXTS]);

// Call the first once the decoder has the records before the gap, and the second once it has those before
// `end`.
void gap_begin(struct gap *gap, struct events *events);
struct trace_gap gap_end(struct gap *gap, struct events *events, uint64_t end);

// Replaces events_take between those two.
void gap_take(struct events *events, const struct due_record *records, size_t count);
