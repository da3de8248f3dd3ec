// memattach has no signal handlers: it blocks what it cares for and reads it from a descriptor.
#pragma once

#include <signal.h>
#include <stdbool.h>

// Returns a signalfd. With `forward_all` it gets every signal that can be passed on to a program;
// otherwise those that mean "detach". SIGCHLD in both cases.
int signals_init(bool forward_all);

// For a child about to become the program: everything as memattach found it.
void signals_restore(void);

bool signals_is_cancelling(int number);
bool signals_cancel_pending(void);

// Ctrl-Z must not stop us while we hold the program's threads.
void signals_hold_job_control(bool hold);

// Continues a child if it is stopped. A SIGCONT for no reason could cancel the SIGSTOP by which a debugger,
// or a leak checker at its exit, attaches to it; that would then wait for ever.
void signals_wake_child(pid_t child);

// Ends memattach as this wait status says.
__attribute__((noreturn)) void signals_exit_like(int status);
