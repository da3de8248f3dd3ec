// What a reader does beyond recording when its trace is in a watch's folder: it has the trace coarsened when
// the store asks.
#pragma once

#include "reader/record/trace_writer.h"
#include "reader/trace/rewrite/live_trace.h"

struct watched {
    struct live_trace live;
    int requests; // readable when the store has asked; -1 if it cannot
    bool has_request;
    unsigned request;
    pid_t requester;
};

// Call this before any thread starts, so that none takes the store's signal.
void watched_block_requests(void);

// Takes the descriptor that came with CONTROL_FOLDER. Returns NULL if the message is wrong.
struct watched *watched_new(struct trace_writer *trace, const struct control_message *message, int folder);
// Writes what is queued. file_writer_deinit() must follow.
void watched_free(struct watched *watched);

void watched_take_request(struct watched *watched);

// Starts what the store has asked for, if it can. Returns true if a chunk should end now.
bool watched_advance(struct watched *watched);
// Call this right after a chunk has ended.
void watched_after_chunk(struct watched *watched, struct trace_writer *trace);
