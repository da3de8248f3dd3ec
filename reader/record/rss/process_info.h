// What the reader learns from /proc about the program's size and threads, and about its own size.
#pragma once

#include "share/linux/proc.h"
#include "share/util/id_map.h"

struct process_info {
    pid_t pid, inner_pid;
    // For a program in another pid namespace, this maps its own thread ids to ours. It is rebuilt when an id
    // is missing, at most once for each chunk.
    struct id_map outer_tids;
    bool may_rescan;
};

// Starts on a new program image. The structure must be zeroed before the first call.
void process_info_reset(struct process_info *process, pid_t pid);

// Returns the RSS in bytes, or 0 once the program has ended. Call it once for each chunk.
uint64_t process_info_rss(struct process_info *process);

// Returns a name that the caller frees, or NULL if the thread has ended. `tid` is the id that the program
// sees.
char *process_info_thread_name(struct process_info *process, uint64_t tid);

// Translates a thread id from our pid namespace to the program's.
uint64_t process_info_inner_tid(const struct process_info *process, pid_t tid);

// Returns true once the reader uses so much memory that it endangers the machine or container, and so the
// program.
bool reader_is_too_large(void);
