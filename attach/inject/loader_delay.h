// Makes other threads wait at the entry of fork and dl_iterate_phdr while a borrowed thread is in dlopen.
// Otherwise a child could inherit the loader's state half updated, and a callback could wait for the borrowed
// thread while it holds the loader's lock. The wait ends by itself after about a second.
#pragma once

#include "attach/ptrace/remote.h"
#include "share/protocol/library.h"

// A delay starts zeroed.
struct loader_delay {
    struct tracing *tracing; // NULL until the jumps are planned
    struct patch_plan plan;
    struct symbol functions[2];
    uint64_t routine;
    bool was_tried;
    uint64_t since_us; // 0 while threads are not delayed
};

// Starts the delay, and sets `is_clear` if no other thread is in those functions or in the loader. If one is,
// the delay stays on, so that the thread cannot enter again once it has left.
bool loader_delay_start(struct loader_delay *delay, struct remote *borrowed, bool *is_clear,
                        struct error *error);
void loader_delay_end(struct loader_delay *delay);

// Removes the jumps. The page of their thunks stays mapped, because a thread may be in it.
void loader_delay_deinit(struct loader_delay *delay);
