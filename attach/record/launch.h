// Starts the program for `memattach run`, with our library preloaded and all else as it would be.
#pragma once

#include "attach/record/recording.h"

struct launch {
    pid_t pid;
    int go; // the child waits on this before its exec, and reports a failure on it
    int exit_status; // what memattach should exit with, after a failure
};

// Finds and checks the program, and forks. With an empty address, it gets no library.
bool launch_init(struct launch *launch, const struct setup *setup, const char *join_address,
                 struct error *error);

// Lets the child exec, and waits until it has.
bool launch_go(struct launch *launch, const struct setup *setup, struct error *error);

// Makes a child that still waits end, without running the program.
void launch_deinit(struct launch *launch);
