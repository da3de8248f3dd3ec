#include "preload/base/sandbox.h"

#include "platform.h"
#include "preload/base/recording.h"
#include "share/linux/bpf.h"

#include <string.h>

// MAX_INSTRUCTIONS is the kernel's limit for one thread's filters.
enum { MAX_FILTERS = 256, MAX_INSTRUCTIONS = 1 << 15 };

struct sandbox_filter {
    _Atomic(const struct sock_filter *) code; // stored last; the rest never changes afterwards
    uint32_t length;
    int32_t exempt_pid;
    _Atomic uint32_t users; // how many threads installed it; it applies while this is not 0
};

static struct sandbox_filter filters[MAX_FILTERS], forbids_all;
static struct sock_filter instructions[MAX_INSTRUCTIONS];
static _Atomic uint32_t filter_count, instruction_count, next_epoch;

// Returns the strictest action of all filters, with its data. `pid` is the caller's process id, or 0.
static uint32_t strictest_action(const struct seccomp_data *call, int32_t pid)
{
    uint32_t strictest = SECCOMP_RET_ALLOW;
    if (atomic_load(&forbids_all.users) || library_interface.is_unhooked)
        return SECCOMP_RET_KILL_PROCESS;
    for (uint32_t i = 0; i < MINIMUM(atomic_load(&filter_count), MAX_FILTERS); i++) {
        const struct sandbox_filter *filter = &filters[i];
        if (!atomic_load(&filter->users) || (pid && filter->exempt_pid == pid))
            continue;
        uint32_t action = bpf_run(filter->code, filter->length, call);
        // As signed numbers, stricter actions are smaller.
        if ((int32_t)action < (int32_t)strictest && (action & SECCOMP_RET_ACTION_FULL) != SECCOMP_RET_LOG)
            strictest = action;
    }
    return strictest;
}

static bool is_allowing(uint32_t action)
{
    return (action & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ALLOW;
}

static bool any_exempts_a_parent(void)
{
    for (uint32_t i = 0; i < MINIMUM(atomic_load(&filter_count), MAX_FILTERS); i++) {
        if (atomic_load(&filters[i].users) && filters[i].exempt_pid)
            return true;
    }
    return false;
}

// The caller must hold sandbox_read_lock.
static uint32_t action_for_call(long number, const uint64_t arguments[6])
{
    struct seccomp_data call = {(int)number, PLATFORM_AUDIT_ARCH, (uintptr_t)sandbox_call};
    struct seccomp_data asking_pid = {SYS_getpid, call.arch, call.instruction_pointer};
    memcpy(call.args, arguments, sizeof call.args);
    uint32_t action = strictest_action(&call, 0);
    if (is_allowing(action) || !any_exempts_a_parent() || !is_allowing(strictest_action(&asking_pid, 0)))
        return action;
    return strictest_action(&call, (int32_t)platform_syscall(SYS_getpid, 0, 0, 0, 0, 0, 0));
}

// This is sequentially consistent, like sandbox_add: either this thread sees a new filter, or the installing
// thread sees this count.
unsigned sandbox_read_lock(void)
{
    unsigned epoch = atomic_load(&next_epoch);
    atomic_fetch_add(&recording.filter_readers[epoch], 1);
    return epoch;
}

void sandbox_read_unlock(unsigned epoch)
{
    atomic_fetch_sub(&recording.filter_readers[epoch], 1);
}

bool sandbox_has_readers(unsigned epoch)
{
    atomic_store(&next_epoch, !epoch);
    return atomic_load(&recording.filter_readers[epoch]) > 0;
}

long sandbox_call(long number, long a, long b, long c, long d, long e, long f)
{
    unsigned epoch = sandbox_read_lock();
    long result = is_allowing(action_for_call(number, (const uint64_t[]){a, b, c, d, e, f}))
                      ? platform_syscall(number, a, b, c, d, e, f)
                      : SANDBOX_DENIED;
    sandbox_read_unlock(epoch);
    return result;
}

bool sandbox_allows(long number, long first_argument)
{
    unsigned epoch = sandbox_read_lock();
    bool allows = is_allowing(action_for_call(number, (const uint64_t[6]){first_argument}));
    sandbox_read_unlock(epoch);
    return allows;
}

// An errno of 0 would look like success.
static bool is_plain_error(uint32_t action)
{
    return (action & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO && action & SECCOMP_RET_DATA;
}

const char *sandbox_forbidden_call_unchecked(unsigned purposes, unsigned unchecked)
{
    const char *name = NULL;
    unsigned epoch = sandbox_read_lock();
    for (size_t i = 0; i < library_call_count && !name; i++) {
        const struct library_call *call = &library_calls[i];
        bool is_required = call->required_for & purposes;
        if (!is_required && !((call->required_for | call->used_for) & unchecked))
            continue;
        uint32_t action = action_for_call(call->number, call->arguments);
        if (!is_allowing(action) && (is_required || !is_plain_error(action)))
            name = call->name;
    }
    sandbox_read_unlock(epoch);
    return name;
}

const char *sandbox_forbidden_call(unsigned purposes)
{
    return sandbox_forbidden_call_unchecked(purposes, 0);
}

// Returns a copy of the filter, or `forbids_all` if there is no room for it.
static struct sandbox_filter *copy_of(const struct sock_filter *code, size_t length, int32_t exempt_pid)
{
    for (uint32_t i = 0; i < MINIMUM(atomic_load(&filter_count), MAX_FILTERS); i++) {
        struct sandbox_filter *filter = &filters[i];
        if (filter->code && filter->length == length && filter->exempt_pid == exempt_pid &&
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
    filters[number].exempt_pid = exempt_pid;
    filters[number].code = memcpy(instructions + start, code, length * sizeof *code);
    return &filters[number];
}

struct sandbox_filter *sandbox_add(const struct sock_filter *code, size_t length, int32_t exempt_pid)
{
    struct sandbox_filter *filter = code ? copy_of(code, length, exempt_pid) : &forbids_all;
    atomic_fetch_add(&filter->users, 1);
    return filter;
}

void sandbox_remove(struct sandbox_filter *filter)
{
    atomic_fetch_sub(&filter->users, 1);
}
