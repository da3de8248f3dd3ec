// What the reader asks of its symbol worker, over a socket. The answer is a 64-bit size and that
// many bytes of trace records.
#pragma once

#include "share/protocol/wire.h"

#include <stdbool.h>

enum { SYMBOL_REQUEST_MAX_FRAMES = 4096, SYMBOL_WORKER_PATIENCE_S = 120 };

struct module_reference {
    uint32_t id;
    int32_t pid;
    // The reader's descriptors for the program's root and executable, which the worker opens
    // through /proc.
    int32_t root_fd, program_fd;
    uint64_t header;
    struct build_id build_id;
    char path[WIRE_MAX_PATH + 1];
};

struct frame_reference {
    uint64_t frame, offset;
};

// Followed by the frames. Without any, it asks only that the file be opened while it is still there.
struct symbol_request {
    struct module_reference module;
    uint64_t frame_count;
};
