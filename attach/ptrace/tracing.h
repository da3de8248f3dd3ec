// A program's threads, for as long as some of them are to be stopped. All of this runs in the tracer.
#pragma once

#include "attach/ptrace/tracee.h"
#include "attach/ptrace/tracer.h"
#include "share/util/id_map.h"

typedef VECTOR(struct tracee *) tracee_list;

// Refers to itself: do not move it.
struct tracing {
    struct modules *modules;
    const struct target *target;
    struct stub stub;
    struct id_map places; // by thread id, in `known`
    tracee_list known;
    tracee_list threads; // those that tracing_survey found last
    bool sigchld_may_wake; // another thread than the one that it is meant for
    pid_t silent_child; // our copy of the program, which sends none
    struct tracee *held_parent; // for whose sake the bystanders are stopped
};

void tracing_init(struct tracing *tracing, struct modules *modules);
// Lets all threads go.
void tracing_deinit(struct tracing *tracing);

// Runs the work in a new tracer, between those two.
typedef bool tracing_work(struct tracing *tracing, void *context, struct error *error);
bool tracing_run(struct modules *modules, tracing_work *work, void *context, struct error *error);

// Lists the threads, and looks at what those that are not stopped are doing.
void tracing_survey(struct tracing *tracing);
// The same for threads that are new since, which it appends. Returns how many there are.
size_t tracing_survey_new(struct tracing *tracing);

// False if the thread has ended, and with `error` set if it may not be traced.
bool tracing_seize(struct tracing *tracing, struct tracee *tracee, struct error *error);

// While a thread that has children is held, their SIGCHLD goes to another, and cuts its call even if the
// program ignores it. So the sleeping threads are stopped until this one is released. tracing_seize does
// this; it is for a thread that may have forked since.
void tracing_protect_bystanders(struct tracing *tracing, struct tracee *tracee);

enum tracee_stop tracing_wait(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us);
// Brings it to STOP_ASKED, from running or from any stop, letting signals through on the way.
bool tracing_halt(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us);
// Lets it run on, as the program's again.
void tracing_release(struct tracing *tracing, struct tracee *tracee);

// Whether a thread that was released has yet to stop, so that it can be let go.
bool tracing_has_stragglers(const struct tracing *tracing);

// Sleeps, without keeping a thread that is still seized from its signals.
void tracing_sleep(struct tracing *tracing, uint64_t duration_us);
