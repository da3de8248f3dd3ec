// Holds the state of a program's threads while some of them are traced, and waits for them to stop. threads.h
// sets this state up. All these functions run in the tracer.
#pragma once

#include "attach/ptrace/tracee.h"
#include "share/util/id_map.h"

typedef VECTOR(struct tracee *) tracee_list;

// This structure points into itself, so it must not be moved.
struct tracing {
    struct modules *modules;
    const struct target *target;
    struct stub stub;
    struct id_map places; // maps a thread id to its index in `known`
    tracee_list known;
    tracee_list threads; // the threads that threads_list found last
    bool sigchld_may_wake; // a SIGCHLD may wake another thread than the child's parent
    pid_t silent_child; // our copy of the program, which sends no SIGCHLD
    struct tracee *held_parent; // see threads_protect_bystanders
};

enum tracee_stop tracing_wait(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us);
// Brings a running or stopped thread to STOP_ASKED, and delivers any signals on the way.
bool tracing_halt(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us);

// Returns any thread that is stopped, or NULL.
const struct tracee *tracing_stopped_thread(const struct tracing *tracing);
// If the stub needs poking, this needs a stopped thread.
bool tracing_write_code(const struct tracing *tracing, uint64_t address, const void *bytes, size_t size);

// A straggler is a thread that was released while it was running, and stays seized until it stops. Returns
// true if there is one.
bool tracing_has_stragglers(const struct tracing *tracing);

// Sleeps, and meanwhile releases stragglers that stop, so that their signals are not delayed.
void tracing_sleep(struct tracing *tracing, uint64_t duration_us);
