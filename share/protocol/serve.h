// How `memattach watch` runs memattach-serve, the helper that answers HTTP requests.
//
// The helper takes no arguments, and drops its privileges itself. It ends when the control socket closes.
#pragma once

#include <stdint.h>

#define SERVE_PROGRAM "memattach-serve"

// The descriptors that it starts with: a SOCK_SEQPACKET socket, the listening socket and the folder.
enum { SERVE_CONTROL_FD = 3, SERVE_LISTENER_FD, SERVE_FOLDER_FD };

// With this status it has said why it cannot run, and starting it again would not help.
enum { SERVE_EXIT_CANNOT_RUN = 2 };

// watch sends this on the control socket at the start and after each change, and never waits for room there.
// Each message replaces the one before. The totals count from the start of the watch.
struct watch_health {
    uint64_t recorded; // processes, at present
    uint64_t attached_total, refused_total, snapshots_total;
    uint64_t keep_bytes;
};
