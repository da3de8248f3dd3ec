// The reader's main loop. It gathers and merges events in rounds, writes a chunk a few times a second, and
// carries out memattach's commands.
#pragma once

#include "share/protocol/control.h"

#include <sys/types.h>

// Judges the RSS breakdowns for memattach's closing lines.
struct rss_judge {
    void (*take)(void *context, const uint64_t *breakdown, uint64_t time_us);
    // Completes the message CONTROL_DONE.
    void (*conclude)(void *context, pid_t pid, struct control_message *message);
    void *context;
};

// Returns the process's exit status.
int recorder_main(int control_fd, int output_fd, int worker_socket_fd, struct rss_judge judge);
