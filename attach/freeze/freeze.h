// Holds a program's memory and registers still for the reader. It either makes a copy-on-write copy, which
// pauses the program only briefly, or keeps the program paused. Where neither will do, it describes the
// running program.
#pragma once

#include "attach/freeze/copy.h"
#include "attach/freeze/copy_guard.h"
#include "attach/freeze/description.h"
#include "attach/ptrace/all_stop.h"
#include "share/protocol/frozen.h"

enum freeze_method {
    FREEZE_BY_COPY,
    FREEZE_BY_PAUSE,
    FREEZE_REGISTERS_ONLY, // the program pauses briefly, and its memory is read while it runs
};

struct freeze_request {
    enum freeze_method method;
    bool force;
    // The option to suggest if no copy can be had. It is NULL if the caller will then try another method.
    const char *pause_option;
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
    struct copy_guard guard;
    const char *pause_option;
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

// Returns true, and says so in `error`, if the copy had to be killed to keep the program within its memory
// limit. Ask this after a failure, and before freeze_deinit.
bool freeze_lost_copy(const struct freeze *freeze, struct error *error);

// Resumes the program, or removes the copy. It may be called again. Returns false if the copy remains as a
// zombie.
bool freeze_deinit(struct freeze *freeze, struct error *error);
