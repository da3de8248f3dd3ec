#include "preload/hooks/exit.h"

#include "preload/join.h"
#include "preload/thread.h"

void hook_exit(struct call *call)
{
    (void)call;
    uintptr_t outer = this_thread.busy;
    thread_set_busy(THIS_FRAME() + BUSY_RECORDING);
    const struct session *session = atomic_load(&gate.session_id) ? gate.session : NULL;
    // A vfork child has its parent's session, and shares the word that says busy.
    if (session && SYSCALL(getpid) == session->pid)
        join_ask_scan(session->settings.join_address);
    thread_set_busy(outer);
}
