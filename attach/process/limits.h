// Keeps a recording from taking what a program's resource limits leave it: address space, data, locked
// memory and descriptors.
#pragma once

#include "attach/process/target.h"
#include "share/protocol/control.h"
#include "share/protocol/library.h"

// False, with the reason, where the program has too little to spare.
bool limits_check(const struct target *target, bool is_sampled, struct error *error);

// For a program that is yet to be started under the limits of the process `id`.
bool limits_check_start(pid_t id, bool is_sampled, struct error *error);

// Fills in where the library's descriptor goes, and whether it is to do without.
void limits_adapt(const struct target *target, struct session_settings *settings);

struct limits_news {
    bool is_near; // `limit`, so the recording must end
    enum program_limit limit;
    uint32_t crowded_fd_limit; // as in wire_header
};

// During a recording.
struct limits_news limits_watch(const struct target *target, bool is_sampled);
