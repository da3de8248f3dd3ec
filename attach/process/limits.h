// Keeps a recording from using up what a program's resource limits leave it of address space, data, locked
// memory and descriptors.
#pragma once

#include "attach/process/target.h"
#include "share/protocol/control.h"
#include "share/protocol/library.h"

// Fails if the program has too little to spare.
bool limits_check(const struct target *target, bool is_sampled, struct error *error);

// Does the same for a program that is about to be started under the limits of the process `id`.
bool limits_check_start(pid_t id, bool is_sampled, struct error *error);

// Chooses the number of the library's descriptor, and whether the library must do without one.
void limits_adapt(const struct target *target, struct session_settings *settings);

// Returns how many more processes and threads RLIMIT_NPROC allows the program.
uint64_t limits_task_room(const struct target *target);

struct limits_state {
    bool is_near; // the program is near `limit`, so the recording must end
    enum program_limit limit;
    uint32_t crowded_fd_limit; // as in wire_header
    bool has_memory_limit;
};

// Checks the limits again during a recording.
struct limits_state limits_watch(const struct target *target, bool is_sampled);
