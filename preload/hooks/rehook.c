#include "preload/hooks/rehook.h"

#include "preload/base/patching.h"
#include "preload/events/notes.h"
#include "preload/events/thread.h"
#include "preload/hooks/mappings.h"
#include "preload/hooks/requests.h"
#include "share/protocol/mapping_calls.h"

static void restore_hooks(struct recorder *recorder, uintptr_t start, uintptr_t end)
{
    const char *address = recorder->session->settings.handshake_address;
    uintptr_t lost = patching_find_lost(start, end);
    bool may_ask = lost && *address && !sandbox_forbidden_call(TO_ASK | TO_PATCH) && patching_lock();
    // A request covers one module.
    for (uintptr_t asked = 0; may_ask && lost && lost != asked; lost = patching_find_lost(start, end)) {
        asked = lost;
        request_hooks(address, lost, HOOK_AGAIN);
    }
    if (may_ask)
        patching_unlock();
    if (lost)
        record_note(recorder, LOST_HOOK_NOTE);
}

void rehook_after_mprotect(struct call *call, const uintptr_t *arguments)
{
    uintptr_t start = arguments[0], end = page_round_up(start + arguments[1]);
    if ((int)arguments[2] != (PROT_READ | PROT_EXEC) || !patching_has_jumps_in(start, end))
        return;
    if ((int)(call->is_answered ? call->result : call_original(call)) != 0)
        return;
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (recorder) {
        restore_hooks(recorder, start, end);
        thread_leave(recorder);
    }
}

void hook_mprotect(struct call *call)
{
    if (call->datum == CALL_MPROTECT)
        hook_mapping(call);
    rehook_after_mprotect(call, call->arguments);
}
