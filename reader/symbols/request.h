// The request that a reader sends to its symbol worker over a socket. The answer is a 64-bit size and that
// many bytes of trace records.
#pragma once

#include "share/protocol/wire.h"

enum { SYMBOL_REQUEST_MAX_FRAMES = 4096, SYMBOL_WORKER_TIMEOUT_S = 120 };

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

// The frames follow the request. A request without frames only asks that the file be opened while it still
// exists.
struct symbol_request {
    struct module_reference module;
    uint64_t frame_count;
};
