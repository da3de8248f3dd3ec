// Keeps the trace: takes events through its `events`, and writes images, chunks, remarks and the end.
#pragma once

#include "reader/record/rss/gauges.h"
#include "reader/record/rss/readings.h"
#include "reader/symbols/client.h"

// Refers to itself: do not move it.
struct scribe {
    int control; // memattach is told of notes
    struct file_writer writer;
    struct symbol_client symbols;
    struct events events;
    struct gauges gauges;
    struct readings readings;
    // The time and the losses are the caller's to keep up to date.
    struct control_totals totals;
    uint32_t track; // 0 before the first image

    buffer remarks; // marks and notes, not yet written
    struct id_map notes; // by their hashes
    unsigned cuts_for_marks;
};

// False if the file cannot be written. Either way, the writer's deinit is all that must follow.
bool scribe_init(struct scribe *scribe, int control_fd, int output_fd, int lobby_fd);

// Takes over the root and the program among `fds`.
void scribe_start_image(struct scribe *scribe, const struct control_message *message, const int *fds,
                        uint64_t time_us);

void scribe_end_chunk(struct scribe *scribe);

// For the user, now and in reports. `scribe` is a struct scribe.
void scribe_note(void *scribe, const char *text);

// Writes the last chunk, waits for the symbols, and writes the end.
void scribe_end_trace(struct scribe *scribe, uint32_t reason, uint32_t detail);
