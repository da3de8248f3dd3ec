#include "preload/omission.h"

#include "preload/record.h"

#include <string.h>

void omission_note(struct recorder *recorder, enum omission omission, const char *call)
{
    static const char *const texts[OMISSION_COUNT] = {
        [OMITS_EXEC] = "an exec is not followed",
        [OMITS_CHILDREN] = "children are not followed",
        [OMITS_MODULE] = "a module that was loaded later is not hooked",
        [OMITS_SCAN] = "lost blocks are not looked for at its exit",
        [OMITS_LUA] = "Lua is not recorded",
        [OMITS_LUA_STATES] = "Lua states that are already running may be missed",
    };
    static _Atomic uint64_t noted_sessions[OMISSION_COUNT];
    char text[128];
    if (atomic_exchange(&noted_sessions[omission], recorder->session_id) == recorder->session_id)
        return;
    stpcpy(stpcpy(stpcpy(text, texts[omission]), ": the program's seccomp filter forbids "), call);
    record_note(recorder, text);
}

void omission_enter_and_note(enum omission omission, const char *call)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    omission_note(recorder, omission, call);
    thread_leave(recorder);
}
