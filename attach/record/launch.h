// Starts the program for `memattach run`, with our library preloaded and everything else unchanged.
#pragma once

#include "attach/record/recording.h"

// `go` starts as -1, and `exit_status` as EXIT_OWN_FAILURE.
struct launch {
    pid_t pid;
    int go; // the child waits on this socket before its exec, and exits if it is closed
    int exit_status; // memattach's exit status after a failure
};

// Finds and checks the program, and forks. If the address is empty, the program gets no library.
bool launch_init(struct launch *launch, const struct setup *setup, const char *handshake_address,
                 struct error *error);

// Lets the child exec, and waits until it has.
bool launch_go(struct launch *launch, const struct setup *setup, struct error *error);
