// Holds a program's memory and registers still for the reader. It either makes a copy-on-write copy, which
// pauses the program only briefly, or keeps the program paused.
#pragma once

#include "attach/freeze/copy.h"
#include "attach/freeze/description.h"
#include "attach/ptrace/all_stop.h"
#include "share/protocol/frozen.h"

struct freeze_request {
    bool stays_paused, force;
    const char *pause_option; // the option to suggest if no copy can be made
    // This is called while all threads are stopped, unless it is NULL.
    bool (*while_stopped)(void *context, struct error *error);
    void *context;
};

// A freeze points into itself, so it must not be moved.
struct freeze {
    const struct target *target;
    int fds[FROZEN_FD_COUNT];
    struct tracer tracer;
    struct modules modules;
    struct tracing tracing;
    struct borrowing borrowing;
    struct all_stop all;
    struct copy copy;
    bool has_tracer, is_tracing, is_borrowing, is_paused;
    uint64_t stopped_us, pause_us;
    // The rest is valid only during freeze_init.
    const struct freeze_request *request;
    struct description description;
    struct freeze_map before, frozen;
};

// Call freeze_deinit even after a failure.
bool freeze_init(struct freeze *freeze, const struct target *target, const struct freeze_request *request,
                 struct error *error);

// Call this periodically. In a paused program it stops the threads that were left asleep and have woken
// since. It also detaches from any thread that stopped too late.
void freeze_tick(struct freeze *freeze);

// Resumes the program, or removes the copy. It may be called again. Returns false if the copy remains as a
// zombie.
bool freeze_deinit(struct freeze *freeze, struct error *error);
