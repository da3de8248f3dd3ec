// Tells the user what goes unrecorded because the program's seccomp filter forbids a call.
#pragma once

#include "preload/session.h"

enum omission {
    OMITS_EXEC,
    OMITS_CHILDREN,
    OMITS_MODULE,
    OMITS_SCAN,
    OMITS_LUA,
    OMITS_LUA_STATES,
    OMISSION_COUNT
};

// Each once in a session. The first is for a thread that has entered a hook, the second for any other.
void omission_note(struct recorder *recorder, enum omission omission, const char *call);
void omission_enter_and_note(enum omission omission, const char *call);
