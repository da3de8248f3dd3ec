// Counts each thread's calls of memattach_pause and memattach_resume. Every module that includes memattach.h
// has its own thread-local counter, which is named here by its distance below the thread's descriptor.
#pragma once

#include "preload/base/thread_table.h"

// Must precede the first counter. It takes the address of the loader's r_debug.
void pauses_init(uintptr_t loader_debug);

// Returns false if the counter is not in static thread-local storage, and so cannot be found in other
// threads.
bool pauses_add_counter(size_t distance);

// The calling thread has just changed this counter.
void pauses_change(bool is_pause, size_t distance);

// Sets the calling thread's `pauses` from the counters, since a pause may have begun before the attach.
void pauses_count(struct thread_state *self);
