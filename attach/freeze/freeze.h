// Holds a program's memory and registers still for the reader: as a copy-on-write copy, for which the
// program pauses only a moment, or by keeping it paused.
#pragma once

#include "attach/inject/borrowing.h"
#include "attach/ptrace/all_stop.h"
#include "share/protocol/frozen.h"

struct freeze_request {
    bool stays_paused, force;
    const char *pause_option; // offered where no copy can be made
    // Called while all threads are stopped. May be NULL.
    bool (*while_stopped)(void *context, struct error *error);
    void *context;
};

// Refers to itself: do not move it.
struct freeze {
    const struct target *target;
    int fds[FROZEN_FD_COUNT];
    struct tracer tracer;
    struct modules modules;
    struct tracing tracing;
    struct borrowing borrowing;
    struct all_stop all;
    struct remote copys_remote;
    struct tracee copys_thread;
    bool has_tracer, is_tracing, is_borrowing, is_paused;
    struct freezing *freezing; // during freeze_init
    pid_t copy, copy_inside; // its id for us and for the program, or 0
    uint64_t stopped_us, pause_us;
};

// freeze_deinit must follow either way.
bool freeze_init(struct freeze *freeze, const struct target *target, const struct freeze_request *request,
                 struct error *error);

// To be called now and then: stops the threads of a paused program that were left asleep, and have woken; and
// lets go of one that stopped too late.
void freeze_keep_watch(struct freeze *freeze);

// Lets the program go on, or ends the copy. May be repeated. False if a zombie remains.
bool freeze_deinit(struct freeze *freeze, struct error *error);
