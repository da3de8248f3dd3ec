#include "attach/inject/borrowing.h"

bool borrow_thread(struct borrowing *borrowing, struct error *error)
{
    struct tracee *tracee = safe_point_find(borrowing->tracing, borrowing->safety, &borrowing->wait, error);
    if (!tracee)
        return false;
    if (!borrowing->seccomp || seccomp_check_thread(tracee->tid, borrowing->seccomp, error))
        return remote_init(&borrowing->remote, borrowing->tracing, tracee, error);
    tracing_release(borrowing->tracing, tracee);
    return false;
}
