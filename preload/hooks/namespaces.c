#include "preload/hooks/namespaces.h"

#include "preload/base/system.h"
#include "preload/hooks/requests.h"

#include <sched.h>

long namespaces_connect(const struct session_view *view, uint64_t flags)
{
    // With CLONE_FILES, the socket would end up in a table where we cannot close it, or be closed twice.
    return flags & (CLONE_NEWNET | CLONE_NEWUSER) && !(flags & CLONE_FILES) && !sandbox_forbidden_call(TO_ASK)
               ? request_connect(view->address, REQUEST_MOVED)
               : -1;
}

void namespaces_unshare(struct call *call, uint64_t flags)
{
    struct session_view view;
    long fd = session_view_init(&view) ? namespaces_connect(&view, flags) : -1;
    if (fd < 0)
        return;
    // The address changes only with the user namespace, which only a process with one thread can leave. A
    // vfork child must not change its parent's.
    if ((int)call_original(call) == 0 && request_move(fd, view.address) && !system_is_in_vfork_child())
        session_set_address(view.id, view.address);
    SYSCALL(close, fd);
}

void namespaces_enter(struct call *call, int type)
{
    namespaces_unshare(call, type ? (uint64_t)type : CLONE_NEWNET | CLONE_NEWUSER);
}

void hook_unshare(struct call *call)
{
    namespaces_unshare(call, call->arguments[0]);
}

void hook_setns(struct call *call)
{
    namespaces_enter(call, (int)call->arguments[1]);
}
