#include "preload/sandbox.h"

#include "guest.h"
#include "preload/gate.h"
#include "preload/interface.h"
#include "share/util/bpf.h"

#include <string.h>

// The second is the kernel's bound for one thread's filters.
enum { MAX_FILTERS = 256, MAX_INSTRUCTIONS = 1 << 15 };

struct sandbox_filter {
    _Atomic(const struct sock_filter *) code; // stored last; the rest never changes after that
    uint32_t length;
    int32_t spared_pid;
    _Atomic uint32_t users; // since every thread may install the same one; it counts while there is any
};

static struct sandbox_filter filters[MAX_FILTERS], forbids_all;
static struct sock_filter instructions[MAX_INSTRUCTIONS];
static _Atomic uint32_t filter_count, instruction_count, next_hold;

// The gravest action, with its data. `pid` is the caller's, or 0.
static uint32_t verdict_for(const struct seccomp_data *call, int32_t pid)
{
    uint32_t gravest = SECCOMP_RET_ALLOW;
    if (atomic_load(&forbids_all.users) || library_interface.is_unhooked)
        return SECCOMP_RET_KILL_PROCESS;
    for (uint32_t i = 0; i < MINIMUM(atomic_load(&filter_count), MAX_FILTERS); i++) {
        const struct sandbox_filter *filter = &filters[i];
        if (!atomic_load(&filter->users) || (pid && filter->spared_pid == pid))
            continue;
        uint32_t verdict = bpf_run(filter->code, filter->length, call);
        // As signed numbers, graver actions are smaller.
        if ((int32_t)verdict < (int32_t)gravest && (verdict & SECCOMP_RET_ACTION_FULL) != SECCOMP_RET_LOG)
            gravest = verdict;
    }
    return gravest;
}

static bool is_allowing(uint32_t verdict)
{
    return (verdict & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ALLOW;
}

static bool any_spares_a_parent(void)
{
    for (uint32_t i = 0; i < MINIMUM(atomic_load(&filter_count), MAX_FILTERS); i++) {
        if (atomic_load(&filters[i].users) && filters[i].spared_pid)
            return true;
    }
    return false;
}

// Only during a hold.
static uint32_t verdict_on(long number, const uint64_t arguments[6])
{
    struct seccomp_data call = {(int)number, GUEST_AUDIT_ARCH, (uintptr_t)sandbox_call};
    struct seccomp_data asking_pid = {SYS_getpid, call.arch, call.instruction_pointer};
    memcpy(call.args, arguments, sizeof call.args);
    uint32_t verdict = verdict_for(&call, 0);
    if (is_allowing(verdict) || !any_spares_a_parent() || !is_allowing(verdict_for(&asking_pid, 0)))
        return verdict;
    return verdict_for(&call, (int32_t)guest_syscall(SYS_getpid, 0, 0, 0, 0, 0, 0));
}

// Sequentially consistent, as in sandbox_add: either the holder sees the filter, or its installer the hold.
unsigned sandbox_hold(void)
{
    unsigned hold = atomic_load(&next_hold);
    atomic_fetch_add(&gate.holds[hold], 1);
    return hold;
}

void sandbox_let_go(unsigned hold)
{
    atomic_fetch_sub(&gate.holds[hold], 1);
}

bool sandbox_has_hold(unsigned hold)
{
    atomic_store(&next_hold, !hold);
    return atomic_load(&gate.holds[hold]) > 0;
}

long sandbox_call(long number, long a, long b, long c, long d, long e, long f)
{
    unsigned hold = sandbox_hold();
    long result = is_allowing(verdict_on(number, (const uint64_t[]){a, b, c, d, e, f}))
                      ? guest_syscall(number, a, b, c, d, e, f)
                      : SANDBOX_DENIED;
    sandbox_let_go(hold);
    return result;
}

bool sandbox_allows(long number, long first_argument)
{
    unsigned hold = sandbox_hold();
    bool allows = is_allowing(verdict_on(number, (const uint64_t[6]){first_argument}));
    sandbox_let_go(hold);
    return allows;
}

// An errno of 0 would feign success.
static bool is_plain_error(uint32_t verdict)
{
    return (verdict & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO && verdict & SECCOMP_RET_DATA;
}

const char *sandbox_objection_unchecked(unsigned purposes, unsigned unchecked)
{
    const char *name = NULL;
    unsigned hold = sandbox_hold();
    for (size_t i = 0; i < library_call_count && !name; i++) {
        const struct library_call *call = &library_calls[i];
        bool is_required = call->required_for & purposes;
        if (!is_required && !((call->required_for | call->used_for) & unchecked))
            continue;
        uint32_t verdict = verdict_on(call->number, call->arguments);
        if (!is_allowing(verdict) && (is_required || !is_plain_error(verdict)))
            name = call->name;
    }
    sandbox_let_go(hold);
    return name;
}

const char *sandbox_objection(unsigned purposes)
{
    return sandbox_objection_unchecked(purposes, 0);
}

// Unless there is no room for it.
static struct sandbox_filter *copy_of(const struct sock_filter *code, size_t length, int32_t spared_pid)
{
    for (uint32_t i = 0; i < MINIMUM(atomic_load(&filter_count), MAX_FILTERS); i++) {
        struct sandbox_filter *filter = &filters[i];
        if (filter->code && filter->length == length && filter->spared_pid == spared_pid &&
            memcmp(filter->code, code, length * sizeof *code) == 0)
            return filter;
    }
    if (filter_count >= MAX_FILTERS || instruction_count + length > MAX_INSTRUCTIONS)
        return &forbids_all;
    uint32_t number = atomic_fetch_add(&filter_count, 1),
             start = atomic_fetch_add(&instruction_count, length);
    if (number >= MAX_FILTERS || start + length > MAX_INSTRUCTIONS)
        return &forbids_all;
    filters[number].length = (uint32_t)length;
    filters[number].spared_pid = spared_pid;
    filters[number].code = memcpy(instructions + start, code, length * sizeof *code);
    return &filters[number];
}

struct sandbox_filter *sandbox_add(const struct sock_filter *code, size_t length, int32_t spared_pid)
{
    struct sandbox_filter *filter = code ? copy_of(code, length, spared_pid) : &forbids_all;
    atomic_fetch_add(&filter->users, 1);
    return filter;
}

void sandbox_remove(struct sandbox_filter *filter)
{
    atomic_fetch_sub(&filter->users, 1);
}
