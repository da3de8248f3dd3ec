// Notices that a recorded process has ended or called exec, and ends or continues its recording.
#pragma once

#include "attach/record/handshake/listener.h"
#include "attach/record/recording_set.h"

// Call this periodically, and when the process's pidfd is readable.
void program_watch(struct recording_set *set, struct listener *listener, struct oom_watch *oom,
                   struct recording *recording);

// Returns true if the process is about to become a program that must be attached to without delay.
bool program_watch_is_urgent(const struct recording *recording);

// Ends the recording of a process that has ended with this wait status.
void program_watch_note_end(struct oom_watch *oom, struct recording *recording, int status);

// Call this before a detach, while memattach still listens.
void program_watch_end(const struct recording_set *set, struct oom_watch *oom, struct recording *recording);

// Counts the children that the library cannot see. Unless `is_last` is set, it looks only if that is due.
void program_watch_children(const struct recording_set *set, struct recording *recording, bool is_last);

// Call this periodically. It drops the known pids that no count of children needs, once they are many.
void program_watch_forget_pids(struct recording_set *set);
