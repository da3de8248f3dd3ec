// Creates a session, and starts and ends its recording. All of it runs outside malloc,
// on one thread at a time.
#pragma once

#include "preload/events/runtime.h"

// This is 0, or the errno with which registering the fork handlers failed. No session can be created then.
extern int fork_handler_error;
// Each session puts this in `after_unseen_fork`.
extern void (*unseen_fork_handler)(void);

// Takes over the pipe's descriptors, even when it fails, but not `memory_fd`. Returns 0 or a negative errno.
int lifecycle_create(const struct session_settings *settings, int memory_fd, int write_fd, int read_fd);

// Scans the modules and turns the hooks on. Returns 0 or a negative errno. The caller holds the lock of
// dlopen or is the only thread, so that the loader hook sees every change that the scan did not.
int lifecycle_begin(void);

void lifecycle_start_runtimes(enum runtime_phase phase);

// Turns the hooks off, stops the runtimes and frees the session, if any. No thread may be inside a hook.
void lifecycle_end(void);
