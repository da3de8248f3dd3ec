// The messages between memattach and its reader, on a socket pair.
#pragma once

#include "share/protocol/sources.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The reader is started with these descriptors. The last leads to the shared symbol worker, if there is one.
enum { READER_CONTROL_FD = 3, READER_OUTPUT_FD, READER_LOBBY_FD };

// Traces store these numbers: add to the end only.
enum end_reason {
    END_DETACHED,
    END_DURATION,
    END_EXITED, // detail: the status + 1, or 0 where it is not known
    END_SIGNALLED, // detail: the signal
    END_EXEC,
    END_MEMATTACH_GONE,
    END_READER_STALLED,
    END_LIBRARY_FAILED,
    END_BAD_EVENTS,
    END_READER_LIMIT,
    END_WRITE_FAILED, // detail: the errno
    END_SNAPSHOT_PARTIAL,
    END_SNAPSHOT,
    END_SANDBOXED, // detail: a sandbox_loss
    END_NEAR_LIMIT, // detail: a program_limit
};

enum program_limit { LIMIT_ADDRESS_SPACE, LIMIT_DATA, LIMIT_LOCKED_MEMORY };

// Completes "its limit on ...".
const char *program_limit_text(uint64_t limit);

// What the program's sandbox took from the library.
enum sandbox_loss { LOSS_OF_ALL_CALLS, LOSS_OF_MAPPING, LOSS_OF_PROBING, LOSS_OF_CLOCK };

// Completes "recording ended because ...". The caller frees it.
char *end_reason_text(uint64_t reason, uint64_t detail);
// True where the recording should have gone on.
bool end_reason_is_failure(uint64_t reason);

enum control_kind {
    CONTROL_IMAGE, // to the reader: record this program image. Again after each exec.
    CONTROL_FINISH, // to the reader
    // To the reader: a folder, and in `command` the name of a pipe about to be made there. The reader
    // unlinks it, in case memattach is killed before it can.
    CONTROL_PIPE_NAME,
    CONTROL_SCAN_CUT, // to the reader: take the events so far, and no more
    CONTROL_SCAN, // to the reader, after that: find the lost blocks
    // To the reader, after an image: watch faults if they are tracked, with `detail` only from the next exec
    // on. Its answer also shows that the reader has seen the program's mappings.
    CONTROL_BEGIN,
    CONTROL_ANSWER, // from the reader, for each of those three: `command` is empty, or says what failed
    CONTROL_NOTE, // from the reader: `command` is for the user
    CONTROL_READY, // from the reader, once it runs
    CONTROL_STATUS, // from the reader, after each chunk
    CONTROL_STOPPED, // from the reader: it takes no more events, so the hooks may go
    CONTROL_DONE, // from the reader: the trace is complete
    CONTROL_SYMBOL_SOCKET, // from the reader to the shared symbol worker, with a socket for its requests
};

// Where no library records, there is only the first.
enum { IMAGE_ROOT, IMAGE_MEMORY, IMAGE_PIPE, IMAGE_PROGRAM, IMAGE_FD_COUNT };

struct control_totals {
    uint64_t source; // that the sums are of: the first tracked one that has had anything
    uint64_t elapsed_us, allocations, live_bytes, peak_bytes, lost_events, lost_faults, first_rss, rss;
    uint64_t hook_hits[MAX_COUNTED_HOOKS];
};

struct control_message {
    uint32_t kind;
    uint32_t reason, detail; // FINISH, STOPPED, DONE
    struct control_totals totals; // STATUS, DONE
    uint64_t start_us; // IMAGE, like all below; on the monotonic clock
    uint64_t sample_interval; // in bytes; 0 where every block is recorded
    int32_t pid;
    uint32_t clock, attached, track;
    uint32_t command_size;
    char command[4096]; // arguments, each ended by a NUL
};

// One datagram with up to IMAGE_FD_COUNT descriptors. Never raises SIGPIPE.
bool send_with_fds(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count);

// From the reader. A status or a note is dropped if there is no room: a memattach that does not listen
// must not hold up the program.
void control_send(int socket, const struct control_message *message);
void control_send_text(int socket, enum control_kind kind, const char *text);

// False at the end of the stream. `fds`, unless NULL, gets IMAGE_FD_COUNT descriptors or -1s.
bool control_receive(int socket, struct control_message *message, int *fds);
