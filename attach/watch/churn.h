// Keeps short-lived processes from flooding the log and the folder, and from being slowed down by us. For
// each name it counts those that have ended young. Past one allowance, a new process of that name is logged
// only once it has outlived them. Past another, it is also attached to only then. Both allowances grow back.
#pragma once

#include "attach/watch/processes.h"

// A zeroed structure is ready for use.
struct churn {
    struct churn_entry {
        char name[PROCESS_NAME_SIZE];
        uint64_t log_debt_until_us, recording_debt_until_us;
        uint64_t longest_life_us;
        uint64_t said_log_us, said_recording_us;
    } entries[64];
};

// A command is a program that a process of the service has started, as a script does. Any other process is
// more likely to be the service itself, so many more of those are recorded.
void churn_note_end(struct churn *churn, const char *name, uint64_t life_us, bool is_command);

// These return the age from which a process of this name is logged or recorded, which is usually 0.
uint64_t churn_age_to_log(const struct churn *churn, const char *name);
uint64_t churn_age_to_record(const struct churn *churn, const char *name);
