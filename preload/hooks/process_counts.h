// Counts children and execs in the shared header, where memattach finds them even if it could not be asked.
// Safe outside hooks, in a vfork child, and in a child that still has its parent's session.
#pragma once

#include "preload/base/recording.h"
#include "preload/base/system.h"

// A copy of what the hooks need across a call that is long or does not return, during which the session may
// be freed.
struct session_view {
    uint64_t id;
    int32_t pid;
    bool follows_forks;
    char address[HANDSHAKE_ADDRESS_SIZE]; // empty if no request may be made
};

// Whether this is a child that is seen only at its exec or its exit.
static inline bool is_in_parents_session(void)
{
    return recording_is_inherited() || system_is_in_vfork_child();
}

// Returns false if recording is off.
bool session_view_init(struct session_view *view);

// These two do nothing once the session has ended.
void process_count_add(uint64_t session_id, enum process_count count, int32_t change);
void session_set_address(uint64_t session_id, const char address[HANDSHAKE_ADDRESS_SIZE]);
