// The messages that `memattach snapshot` and its reader exchange on READER_CONTROL_FD.
#pragma once

#include "share/protocol/control.h"
#include "share/protocol/frozen.h"

// From SNAPSHOT_FIRST_FD on, the reader is started with the descriptors of share/protocol/frozen.h or, for a
// core file, with the two below.
enum { SNAPSHOT_FIRST_FD = READER_OUTPUT_FD + 1 };
enum { SNAPSHOT_CORE, SNAPSHOT_SYSROOT };

struct snapshot_request {
    uint32_t is_core;
    uint32_t may_retry; // an inconsistent heap may just have been copied in the middle of a change
    int32_t pid;
    uint32_t command_size;
    uint64_t rss;
    char command[4096]; // the program's arguments, each ended by a NUL
    char list[1024], why[1024]; // the values of --list and --why, or empty
    char why_running[1024]; // why the program could not be held still, or empty
};

enum snapshot_reply_kind {
    SNAPSHOT_PROGRESS, // `text` names the current stage
    SNAPSHOT_NOTE,
    SNAPSHOT_RELEASE, // the reader no longer needs the program's memory
    SNAPSHOT_MAY_PRINT, // the reader waits for one byte before it writes to standard output
    // The last reply is one of these three.
    SNAPSHOT_RETRY,
    SNAPSHOT_FAILED,
    SNAPSHOT_DONE, // the trace is written; `text` is the program's name
};

struct snapshot_sum {
    uint64_t blocks, bytes;
};

struct snapshot_reply {
    uint32_t kind;
    int32_t pid;
    uint32_t is_partial, finds_lost;
    uint64_t read_bytes, free_bytes;
    struct snapshot_sum used, unreachable;
    char text[1024];
};
