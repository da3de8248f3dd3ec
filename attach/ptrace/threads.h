// Lists a program's threads, and seizes, stops and releases them without harm to the others.
#pragma once

#include "attach/ptrace/tracer.h"
#include "attach/ptrace/tracing.h"

void threads_init(struct tracing *tracing, struct modules *modules);
// Releases all threads.
void threads_deinit(struct tracing *tracing);

// threads_run runs the work in a new tracer, between threads_init and threads_deinit.
typedef bool tracing_work(struct tracing *tracing, void *context, struct error *error);
bool threads_run(struct modules *modules, tracing_work *work, void *context, struct error *error);

// Lists the threads, and updates the activity of those that are not stopped.
void threads_list(struct tracing *tracing);
// Appends the threads that have started since the last listing, and returns how many there are.
size_t threads_list_new(struct tracing *tracing);

// Returns false if the thread has ended or may not be traced. Only the second case sets `error`.
bool threads_seize(struct tracing *tracing, struct tracee *tracee, struct error *error);

// While a thread that has children is held, their SIGCHLD goes to another thread, and interrupts its call
// even if the program ignores the signal. So the sleeping threads, called bystanders, are stopped until the
// parent is released. threads_seize does this itself; call it again for a thread that may have forked since.
void threads_protect_bystanders(struct tracing *tracing, struct tracee *tracee);

// Acts like tracing_halt, but also has the thread read its socket's settings if the repair of its call needs
// them.
bool threads_halt(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us);
// Returns the thread to the program and lets it run.
void threads_release(struct tracing *tracing, struct tracee *tracee);
