// The trace of a watched process, which can be coarsened while the recording goes on. A thread rewrites it
// beside the old one, catches up, and puts it in the old one's place. The recording keeps its own ids, and
// its records are renumbered on their way into the file.
#pragma once

#include "reader/trace/rewrite/rewrite.h"
#include "share/protocol/folder_files.h"

#include <signal.h>

// The store asks a reader with this signal, whose value is a coarseness, or DROP_STACKS. The reader answers
// with the same signal, whose value is 0 or an errno.
enum { COARSENING_SIGNAL = SIGURG, DROP_STACKS = COARSEST + 1 };

// Returns the process that writes this trace, or 0.
pid_t live_trace_writer(int fd);

enum live_state { LIVE_IDLE, LIVE_REWRITING, LIVE_REWRITTEN, LIVE_JOINING };

// The structure points into itself, so it must not be moved.
struct live_trace {
    struct file_writer *front; // takes the recording's records
    int folder;
    struct folder_name name;
    uint64_t most_bytes; // beyond this size, the file takes no further stacks
    _Atomic enum live_state state;
    _Atomic bool is_closing;

    pthread_mutex_t lock; // guards the next three
    int fd;
    struct old_trace recording;
    struct rewrite *current; // writes the present file

    pthread_t thread;
    bool has_thread;
    unsigned request;
    pid_t requester;
    VECTOR(bool)
    is_joined; // for each of the recording's first chunks, whether it now belongs to the one before
};

// `front` must have written nothing but its header. This takes its file and the folder's descriptor.
void live_trace_init(struct live_trace *trace, struct file_writer *front, int folder,
                     const struct folder_name *name, uint64_t keep_bytes);
// Writes what is queued. file_writer_deinit() must follow, and tells of any failure.
void live_trace_deinit(struct live_trace *trace);

// Only one thread may call the remaining functions. This one needs the state LIVE_IDLE. It answers
// `requester` when it is done, unless that is 0.
void live_trace_coarsen(struct live_trace *trace, unsigned request, pid_t requester);

// In the state LIVE_REWRITTEN, call this right after a chunk has been submitted, with what wrote it. The sums
// forget where the merged chunks began, so that their memory does not grow with time.
void live_trace_join_chunks(struct live_trace *trace, struct sums *const sums[MAX_SOURCES],
                            uint64_t *chunk_count);
