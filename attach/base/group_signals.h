// Under run, a signal for the whole process group has reached the program already, and must not be passed on.
// Nothing in a signal tells whom it was sent to, so another process in the group is asked whether it got one.
#pragma once

#include "share/util/error.h"

#include <sys/types.h>

struct group_signals {
    pid_t witness;
    int socket;
};

// With the signals blocked, and before the program runs.
bool group_signals_init(struct group_signals *group, const char *reader, struct error *error);
void group_signals_deinit(struct group_signals *group);

// To be asked once for each signal that memattach gets.
bool group_signals_had(const struct group_signals *group, int number);
