// The messages that memattach and its reader exchange over a socket pair.
#pragma once

#include "share/protocol/sources.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The reader is started with these descriptors. The last is the socket of the shared symbol worker, if there
// is one.
enum { READER_CONTROL_FD = 3, READER_OUTPUT_FD, READER_WORKER_FD };

// Traces store these numbers, so a new one must go at the end.
enum end_reason {
    END_DETACHED,
    END_DURATION,
    END_EXITED, // the detail is the exit status + 1, or 0 if that is unknown
    END_SIGNALLED, // the detail is the signal
    END_EXEC,
    END_MEMATTACH_GONE,
    END_READER_STALLED,
    END_LIBRARY_FAILED,
    END_BAD_EVENTS,
    END_READER_LIMIT,
    END_WRITE_FAILED, // the detail is the errno
    END_SNAPSHOT_PARTIAL,
    END_SNAPSHOT,
    END_SANDBOXED, // the detail is a sandbox_loss
    END_NEAR_LIMIT, // the detail is a program_limit
    END_OOM_KILLED,
};

enum program_limit { LIMIT_ADDRESS_SPACE, LIMIT_DATA, LIMIT_LOCKED_MEMORY };

// Returns the words that complete "its limit on ...".
const char *program_limit_text(uint64_t limit);

// These say what the program's sandbox has forbidden the library.
enum sandbox_loss { LOSS_OF_ALL_CALLS, LOSS_OF_MAPPING, LOSS_OF_PROBING, LOSS_OF_CLOCK };

// Returns the words that complete "recording ended because ...". The caller frees them.
char *end_reason_text(uint64_t reason, uint64_t detail);
// Returns true if the recording ended before it was meant to.
bool end_reason_is_failure(uint64_t reason);
// Says what the gaps of a recording mean for its figures. The caller frees the text.
char *gaps_text(uint64_t count, uint64_t duration_us, uint64_t untracked_blocks);

// What a trace lacks of a process or its children. Traces store these numbers too.
enum missed_kind {
    MISSED_UNFOLLOWED_CHILDREN, // nobody asked for these, so the trace is still complete
    MISSED_CHILDREN,
    MISSED_STARTS, // after an exec, the new program ran until memattach had attached to it
    MISSED_PROGRAM, // the recording ended at an exec
    MISSED_GO_CHILDREN, // a library in Go was loaded, whose children cannot all be noticed
    MISSED_KINDS,
};

// Returns a clause for the user, which the caller frees.
char *missed_text(enum missed_kind kind, uint64_t count);

enum control_kind {
    // memattach sends these kinds to the reader.
    CONTROL_FOLDER, // see folder_tell_reader(); `command` has the trace's name, a slash, and the service
    CONTROL_MISSED, // `reason` is a missed_kind, and `detail` its count so far
    CONTROL_RESERVED, // `command` has `detail` reserved_ranges, as they were at the start of the next image
    CONTROL_IMAGE, // starts the recording of a program image, and is sent again after each exec
    CONTROL_FINISH,
    // This carries a folder's descriptor, and in `command` the name of a pipe that is about to be made there.
    // The
    // reader unlinks the pipe, in case memattach is killed before it can do so.
    CONTROL_PIPE_NAME,
    CONTROL_SCAN_CUT, // makes the reader take the events so far, and no more
    CONTROL_SCAN, // follows CONTROL_SCAN_CUT; the reader finds the holders, and with `detail` the lost blocks
    // This follows an image, and makes the reader watch page faults if they are tracked. If `detail` is set,
    // it
    // watches only from the next exec on. The answer also shows that the reader has seen the program's
    // mappings.
    CONTROL_BEGIN,

    // The reader sends the remaining kinds.
    CONTROL_ANSWER, // answers each of the last three; `command` is empty, or says what failed
    CONTROL_NOTE, // `command` is a message for the user; memattach may send one too, for the trace
    CONTROL_READY, // the reader has started
    CONTROL_STATUS, // follows each chunk
    CONTROL_STOPPED, // the reader takes no more events, so the hooks may be removed
    CONTROL_DONE, // the trace is complete; `command` has lines about growth that the totals leave out
    CONTROL_SYMBOL_SOCKET, // goes to the shared symbol worker, with a socket for the reader's requests
};

// CONTROL_IMAGE carries these descriptors, or only the first if the tracking library is not used.
enum { IMAGE_ROOT, IMAGE_MEMORY, IMAGE_PIPE, IMAGE_PROGRAM, IMAGE_FD_COUNT };

struct control_totals {
    // The source of these sums is the first tracked one that has had an event. The heap stands for "all".
    uint64_t source;
    uint64_t elapsed_us, allocations, live_bytes, peak_bytes, lost_events, lost_faults, first_rss, rss;
    uint64_t rss_is_explained; // for CONTROL_DONE: its growth is a collector's, or the message names it
    uint64_t gaps, gap_us, untracked_blocks; // the sums of the trace's gaps
    uint64_t hook_hits[MAX_COUNTED_HOOKS];
};

// A mapping that can be neither read, written nor run.
struct reserved_range {
    uint64_t start, end, is_file;
};

// How a process came to be recorded. Traces store these numbers.
enum beginning { BEGINNING_NEW, BEGINNING_FORKED, BEGINNING_RUNNING };

struct control_message {
    uint32_t kind;
    uint32_t reason, detail; // for CONTROL_FINISH, CONTROL_STOPPED and CONTROL_DONE
    struct control_totals totals; // for CONTROL_STATUS and CONTROL_DONE
    uint64_t keep_bytes; // for CONTROL_FOLDER
    // The remaining fields are for CONTROL_IMAGE. This time is on the monotonic clock.
    uint64_t start_us;
    uint64_t start_count; // the processor's counter at that time
    uint64_t end_us; // when the image was seen to have ended, or 0
    uint32_t is_late; // the image has run since its start, of which `totals.rss` and CONTROL_RESERVED tell
    uint64_t sample_interval; // in bytes; 0 if every block is recorded
    int32_t pid, inner_pid; // the second is the one that the process sees
    uint32_t clock, attached, beginning, track, is_one_of_many;
    uint32_t command_size;
    char command[4096]; // the program's arguments, each ended by a NUL
};

// Sends one datagram with up to IMAGE_FD_COUNT descriptors. It never raises SIGPIPE.
bool send_with_fds(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count);

// The reader sends with these two. A status or a note is dropped if the socket is full, so that a memattach
// that is not listening cannot hold up the program.
void control_send(int socket, const struct control_message *message);
void control_send_text(int socket, enum control_kind kind, const char *text);

// Returns false at the end of the stream. Unless `fds` is NULL, it gets IMAGE_FD_COUNT descriptors, with -1
// for each that was not sent.
bool control_receive(int socket, struct control_message *message, int *fds);
// Does the same for a datagram of any one size.
bool receive_with_fds(int socket, void *bytes, size_t wanted, int *fds);
