// Tells the reader when a thread gets a new name, since it may have ended before the reader could ask.
#pragma once

#include "preload/base/call.h"

// Takes a call of prctl with PR_SET_NAME, which is also how pthread_setname_np names the calling thread.
void thread_names_watch_prctl(struct call *call);

// Hooks pthread_setname_np, for the names of other threads.
void hook_thread_name(struct call *call);
