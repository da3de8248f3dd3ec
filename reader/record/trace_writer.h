// Writes a recording's trace. It owns the decoder, and writes the images, chunks, marks, notes and the end.
#pragma once

#include "reader/record/events/metrics.h"
#include "reader/record/rss/process_info.h"
#include "reader/symbols/client.h"

// The structure points into itself, so it must not be moved.
struct trace_writer {
    int control; // the socket on which notes are passed to memattach
    struct file_writer file;
    struct symbol_client symbols;
    struct events events;
    struct process_info process;
    struct metrics metrics;
    // The caller keeps the elapsed time and the counts of losses up to date.
    struct control_totals totals;
    uint32_t track; // a bit for each tracked source; 0 before the first image

    VECTOR(struct reserved_range) reserved; // for the next image
    uint64_t start_rss; // replaces the present RSS in the next chunk, unless it is 0
    buffer annotations; // marks, notes and gaps, not yet written
    struct id_map notes; // the hashes of the notes so far, so that none is repeated
    unsigned cuts_for_marks;
    uint64_t chunk_count; // less those that coarsening has joined to others
    char *service; // NULL unless the trace is in a watch's folder
};

// Returns false if the file cannot be written. In either case, only file_writer_deinit() must follow.
bool trace_writer_init(struct trace_writer *trace, int control_fd, int output_fd, int worker_socket_fd);

void trace_writer_take_reserved(struct trace_writer *trace, const struct control_message *message);
// Takes ownership of the descriptors for the root and the program in `fds`.
void trace_writer_start_image(struct trace_writer *trace, const struct control_message *message,
                              const int *fds, uint64_t time_us);

void trace_writer_end_chunk(struct trace_writer *trace);

// Tells the user something, both now and in later reports. `trace` is a struct trace_writer.
void trace_writer_note(void *trace, const char *text);

void trace_writer_add_gap(struct trace_writer *trace, struct trace_gap gap);

// Writes the last chunk, and waits for the symbols.
void trace_writer_end_events(struct trace_writer *trace);
// Writes the remaining annotations and the end.
void trace_writer_end_trace(struct trace_writer *trace, uint32_t reason, uint32_t detail);
