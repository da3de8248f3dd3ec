// The messages between memattach snapshot and its reader, on READER_CONTROL_FD.
#pragma once

#include "share/protocol/control.h"
#include "share/protocol/frozen.h"

// The reader is started with the descriptors of share/protocol/frozen.h from here on, or with these two.
enum { SNAPSHOT_FIRST_FD = READER_OUTPUT_FD + 1 };
enum { SNAPSHOT_CORE, SNAPSHOT_SYSROOT };

struct snapshot_request {
    uint32_t is_core;
    uint32_t may_retry; // a heap that makes no sense may just have been caught in mid-change
    int32_t pid;
    uint32_t command_size;
    uint64_t rss;
    char command[4096]; // arguments, each ended by a NUL
    char list[1024], why[1024]; // the options, or empty
};

enum snapshot_news {
    SNAPSHOT_PROGRESS, // `text` is the stage
    SNAPSHOT_NOTE,
    SNAPSHOT_RELEASE, // it has read all that it needs
    SNAPSHOT_MAY_PRINT, // it waits for a byte before it writes to standard output
    // One of these comes last.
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
