// Attaches to the processes that -p names and, under -f, to the descendants that they have already.
#pragma once

#include "attach/record/handshake/listener.h"
#include "attach/record/recording_set.h"

// Says which processes are recorded and which are refused. Only the refusal of a named one fails the set.
void attach_all(struct recording_set *set, struct listener *listener);

// Attaches to one process, and waits at most `timeout_us` for each thing that it needs of it.
bool attach_for_watch(struct recording_set *set, struct listener *listener, pid_t pid, uint64_t timeout_us,
                      struct error *error);

// Goes on with a recording whose process has become a program that did not ask to be recorded.
bool attach_after_exec(const struct recording_set *set, struct listener *listener,
                       struct recording *recording, struct error *error);
