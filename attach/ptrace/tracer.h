// The process that makes our ptrace calls: a child that shares memattach's memory and descriptors, and runs
// only while memattach waits for it. If memattach is killed or stopped, it still puts the program's threads
// back. And its exit lets go of running threads, which PTRACE_DETACH cannot do without stopping them.
#pragma once

#include "attach/process/target.h"

typedef bool tracer_job(void *context, struct error *error);

// Refers to itself: do not move it.
struct tracer {
    pid_t pid; // 0 where memattach makes the calls itself
    pid_t parent;
    int done; // an eventfd
    void *stack;
    tracer_job *cleanup, *job;
    void *context;
    struct error *error;
    bool result, is_lost;
};

// Every job gets `context`. `cleanup` is the tracer's last, should memattach die; it may be NULL.
void tracer_init(struct tracer *tracer, const struct target *target, tracer_job *cleanup, void *context);
void tracer_deinit(struct tracer *tracer);

bool tracer_run(struct tracer *tracer, tracer_job *job, struct error *error);

// Gives the tracer of another memattach a moment to let go of the thread.
void tracer_await_other(pid_t tid);

// For a job: whether the user pressed Ctrl-C, or memattach has died.
bool tracer_is_cancelled(void);
// For a job: false if it runs in memattach itself.
bool tracer_is_separate(void);
