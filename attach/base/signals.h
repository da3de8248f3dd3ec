// Sets up memattach's signals. It installs no handlers for them, but blocks them and reads them from a
// signalfd.
#pragma once

#include <signal.h>
#include <stdbool.h>

// Returns the signalfd. With `forward_all` it receives every signal that can be forwarded to a program, and
// otherwise those that ask for a detach. It always receives SIGCHLD.
int signals_init(bool forward_all);

// Restores the signal state that memattach inherited, in the child that is about to exec the program.
void signals_restore(void);

bool signals_is_cancelling(int number);
bool signals_cancel_pending(void);

// Blocks or unblocks the job control signals, because Ctrl-Z must not stop memattach while it holds the
// program's threads.
void signals_hold_job_control(bool hold);

// Continues a child only if it is stopped. A needless SIGCONT could cancel the SIGSTOP with which a debugger
// or a leak checker attaches to the child, and that tool would then wait for ever.
void signals_wake_child(pid_t child);

// Ends memattach with the exit code or the signal of this wait status.
__attribute__((noreturn)) void signals_exit_like(int status);
