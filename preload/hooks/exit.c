#include "preload/hooks/exit.h"

#include "preload/join.h"
#include "preload/omission.h"
#include "preload/thread.h"

void hook_exit(struct call *call)
{
    (void)call;
    struct thread_state *self = thread_self();
    if (!self)
        return;
    uintptr_t outer = self->busy;
    thread_set_busy(self, THIS_FRAME() + BUSY_RECORDING);
    const struct session *session = atomic_load(&gate.session_id) ? gate.session : NULL;
    // A vfork child has its parent's session, and shares the word that says busy.
    bool is_wanted = session && !gate_is_in_vfork_child();
    const char *forbidden = is_wanted ? sandbox_objection(TO_ASK) : NULL;
    if (is_wanted && !forbidden)
        join_ask_scan(session->settings.join_address);
    thread_set_busy(self, outer);
    if (forbidden)
        omission_enter_and_note(OMITS_SCAN, forbidden);
}
