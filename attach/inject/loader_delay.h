// While a borrowed thread is in dlopen, other threads wait at the entry of fork and of dl_iterate_phdr. A
// child would inherit the loader half way through, and a callback could wait for the borrowed thread with
// the loader's lock held. The wait ends by itself after about a second.
#pragma once

#include "attach/ptrace/remote.h"
#include "share/protocol/library.h"

// Starts zeroed.
struct loader_delay {
    struct tracing *tracing; // NULL until the jumps are planned
    struct patch_plan plan;
    struct symbol functions[2];
    uint64_t routine;
    bool was_tried;
    uint64_t since_us; // 0 while threads pass
};

// `is_clear` tells that no other thread is in those functions, or in the loader. If one is, the delay goes
// on, so that it cannot come back once it has left.
bool loader_delay_start(struct loader_delay *delay, struct remote *borrowed, bool *is_clear,
                        struct error *error);
void loader_delay_end(struct loader_delay *delay);

// Takes the jumps out. Their page stays, since a thread may be in it.
void loader_delay_deinit(struct loader_delay *delay);
