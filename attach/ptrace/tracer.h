// The tracer is the process that makes our ptrace calls. It is a child that shares memattach's memory and
// descriptors, and runs only while memattach waits for it. If memattach is killed or stopped, the tracer
// still restores the program's threads. Its exit also detaches running threads, which PTRACE_DETACH cannot do
// without stopping them.
#pragma once

#include "attach/process/target.h"

typedef bool tracer_job(void *context, struct error *error);

// The tracer process points to this structure, so it must not be moved.
struct tracer {
    pid_t pid; // 0 if memattach makes the calls itself
    pid_t parent;
    int done; // an eventfd
    void *stack;
    tracer_job *cleanup, *job;
    void *context;
    struct error *error;
    bool result, is_lost;
};

// Every job gets `context`. The tracer runs `cleanup` as its last job if memattach dies, unless that is NULL.
void tracer_init(struct tracer *tracer, const struct target *target, tracer_job *cleanup, void *context);
void tracer_deinit(struct tracer *tracer);

bool tracer_run(struct tracer *tracer, tracer_job *job, struct error *error);

// Gives the tracer of another memattach a moment to release the thread.
void tracer_await_other(pid_t tid);

// Tells a job whether the user has pressed Ctrl-C, or memattach has died.
bool tracer_is_cancelled(void);
// Tells a job whether it runs in a tracer process, and not in memattach itself.
bool tracer_is_separate(void);
