// A thread may allocate from a jemalloc arena or a mimalloc heap that the program will discard whole. What
// dlopen allocates must last, so a borrowed thread uses the allocator's own arena or heap meanwhile.
#pragma once

#include "attach/ptrace/remote.h"

// An address is 0 if the program's malloc has no such function.
struct thread_heap {
    uint64_t mallctl;
    uint64_t get_lasting, to_thread_heap, set_default; // mimalloc's; only version 3 has the second
    uint64_t programs; // the arena's index or the heap that is to be restored, or 0
};

void thread_heap_init(struct thread_heap *heap, struct modules *modules);

// Call thread_heap_restore even after a failure.
bool thread_heap_switch(struct thread_heap *heap, struct remote *remote, struct error *error);
void thread_heap_restore(struct thread_heap *heap, struct remote *remote);
