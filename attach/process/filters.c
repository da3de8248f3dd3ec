#include "attach/process/filters.h"

#include "cpu.h"
#include "share/linux/bpf.h"
#include "share/linux/proc.h"

#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>

struct confinement confinement_of(pid_t tid)
{
    AUTO_FREE char *status = proc_read(tid, "status", NULL);
    return confinement_in(status);
}

struct confinement confinement_in(const char *status)
{
    return (struct confinement){proc_status_number(status, "Seccomp"),
                                proc_status_number(status, "Seccomp_filters")};
}

bool confinement_has_own_filters(struct confinement confinement)
{
    if (confinement.mode != SECCOMP_MODE_FILTER)
        return false;
    struct confinement ours = confinement_of(getpid());
    return ours.mode != confinement.mode || ours.filter_count != confinement.filter_count;
}

bool filters_init(filter_list *filters, pid_t tid)
{
    struct sock_filter code[BPF_MAXINSNS];
    *filters = (filter_list){0};
    for (long length; (length = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, filters->count, code)) >= 0;) {
        struct sock_filter *copy = must_calloc((size_t)length, sizeof *copy);
        memcpy(copy, code, (size_t)length * sizeof *copy);
        vector_push(filters, (struct sock_fprog){(unsigned short)length, copy});
    }
    return errno == ENOENT;
}

void filters_deinit(filter_list *filters)
{
    vector_for_each(filter, filters)
        free(filter->filter);
    vector_deinit(filters);
}

uint32_t filters_action(const filter_list *filters, int number, const uint64_t arguments[6])
{
    struct seccomp_data call = {.nr = number, .arch = CPU_AUDIT_ARCH};
    // As signed numbers, more severe actions are smaller.
    int32_t gravest = SECCOMP_RET_ALLOW;
    for (size_t i = 0; i < LENGTH(call.args); i++)
        call.args[i] = arguments[i];
    vector_for_each(filter, filters) {
        int32_t action = (int32_t)(bpf_run(filter->filter, filter->len, &call) & SECCOMP_RET_ACTION_FULL);
        gravest = MINIMUM(gravest, action);
    }
    return gravest == SECCOMP_RET_LOG ? SECCOMP_RET_ALLOW : (uint32_t)gravest;
}

bool filters_allow(pid_t tid, int number, const uint64_t arguments[6])
{
    filter_list filters;
    if (!confinement_has_own_filters(confinement_of(tid)))
        return true;
    bool allowed =
        filters_init(&filters, tid) && filters_action(&filters, number, arguments) == SECCOMP_RET_ALLOW;
    filters_deinit(&filters);
    return allowed;
}
