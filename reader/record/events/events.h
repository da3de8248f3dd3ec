// The decoder: it takes the library's records in the order of their stamps, and sums them into chunks.
#pragma once

#include "reader/record/events/state.h"

void events_init(struct events *events, struct events_listener listener);
void events_deinit(struct events *events);

// Starts a new program image, and frees any blocks of the old one. Takes ownership of `program_path`.
void events_start_image(struct events *events, char *program_path, uint64_t now_us);

// `thread` may be ID_NONE for a change that maps nothing.
struct mapping_context events_mapping_context(struct events *events, uint32_t thread);

// Moves `now_us` on to the time of the stamp.
void events_advance_time(struct events *events, uint64_t stamp);

// Returns false, and stops the decoder, once an id is about to exceed its limit.
bool events_have_room(struct events *events);

// Makes the decoder ignore all further records.
void events_stop(struct events *events, enum end_reason reason);

// Creates the state of the first `count` streams, where it is missing.
void events_have_streams(struct events *events, size_t count);

// A whole record that is ready to be decoded. Its stream must already have its state.
struct due_record {
    const uint64_t *words;
    uint32_t stream;
};

void events_take(struct events *events, const struct due_record *records, size_t count);

// Returns true if the current chunk holds any allocation or free.
bool events_are_pending(const struct events *events);

// Appends the new definitions, and a chunk that ends now or at `end_us`, whichever is later. Empties
// `metrics`.
void events_end_chunk(struct events *events, buffer *out, uint64_t end_us, struct table_writer *metrics);

// Gives each source's sums, or NULL for an unused one.
void events_list_sums(struct events *events, struct sums *sums[MAX_SOURCES]);
