// What the reader learns of the program from /proc, and of its own size.
#pragma once

#include "share/util/id_map.h"
#include "share/util/proc.h"

struct gauges {
    pid_t pid, inner_pid;
    // For a program in another pid namespace: our ids of its threads, by their own. Made anew when one is
    // missing.
    struct id_map outer_tids;
    bool may_rescan;
};

void gauges_init(struct gauges *gauges, pid_t pid);
void gauges_deinit(struct gauges *gauges);

// In bytes; 0 once the program has ended. Call it once for each chunk.
uint64_t gauges_rss(struct gauges *gauges);

// `tid` is as the program sees it. NULL once the thread has ended; the caller frees the name.
char *gauges_thread_name(struct gauges *gauges, uint64_t tid);

// What the program calls one of our ids of its threads.
uint64_t gauges_inner_tid(const struct gauges *gauges, pid_t tid);

// True once the reader holds so much that it puts the machine or its container, and so the program, at risk.
bool gauges_reader_is_too_large(void);
