#include "preload/limits.h"

#include "preload/pages.h"
#include "preload/thread.h"

#include <fcntl.h>
#include <sys/resource.h>

struct usage {
    uint64_t mapped, data; // in bytes
};

// For good, since filters are.
static bool omits_calls;

void limits_init(const struct session_settings *settings)
{
    omits_calls |= settings->omits_limit_calls;
}

bool limits_may_call(void)
{
    return !omits_calls;
}

static struct rlimit limit_on(int resource)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    if (limits_may_call())
        SYSCALL(prlimit64, 0, resource, NULL, &limit);
    return limit;
}

long limits_duplicate_above(int fd)
{
    enum { MOST_DESCRIPTORS = 2 };
    struct rlimit limit = limit_on(RLIMIT_NOFILE),
                  raised = {limit.rlim_cur + MOST_DESCRIPTORS, limit.rlim_max};
    if (limit.rlim_cur == RLIM_INFINITY || SYSCALL(prlimit64, 0, RLIMIT_NOFILE, &raised, NULL) != 0)
        return -EMFILE;
    long copy = SYSCALL(fcntl, fd, F_DUPFD_CLOEXEC, limit.rlim_cur);
    SYSCALL(prlimit64, 0, RLIMIT_NOFILE, &limit, NULL);
    return copy;
}

static bool read_usage(struct usage *usage)
{
    enum { MAPPED_FIELD = 0, DATA_FIELD = 5 };
    char text[128] = "";
    uint64_t pages[DATA_FIELD + 1] = {0};
    long fd = sandbox_objection(TO_SPARE_LIMITS)
                  ? -1
                  : SYSCALL(openat, AT_FDCWD, "/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    long size = SYSCALL(read, fd, text, sizeof text);
    SYSCALL(close, fd);
    for (long at = 0, field = 0; at < size && field <= DATA_FIELD; at++) {
        if (text[at] == ' ')
            field++;
        else
            pages[field] = pages[field] * 10 + (uint64_t)(text[at] - '0');
    }
    *usage = (struct usage){pages[MAPPED_FIELD] * MACHINE_PAGE_SIZE, pages[DATA_FIELD] * MACHINE_PAGE_SIZE};
    // A process whose main thread has ended shows zeros.
    return usage->mapped != 0;
}

enum fit { FITS, FITS_WITHOUT_US, FITS_IN_NO_CASE };

// `used` is 0 where it is not known. The program then gets the benefit of the doubt.
static enum fit fit_under(uint64_t limit, uint64_t used, uint64_t ours, uint64_t size)
{
    // An allocator asks the kernel for more than it was asked for.
    enum { SLACK = 4 << 20 };
    if (limit == RLIM_INFINITY)
        return FITS;
    if (size > limit || used - MINIMUM(used, ours) > limit - size)
        return FITS_IN_NO_CASE;
    return used && used + SLACK <= limit - size ? FITS : FITS_WITHOUT_US;
}

static enum wire_failure limit_in_the_way(const struct session *session, uint64_t size)
{
    uint64_t space_limit = limit_on(RLIMIT_AS).rlim_cur, data_limit = limit_on(RLIMIT_DATA).rlim_cur;
    struct usage usage = {0};
    if (space_limit == RLIM_INFINITY && data_limit == RLIM_INFINITY)
        return WIRE_NO_FAILURE;
    read_usage(&usage);
    enum fit space = fit_under(space_limit, usage.mapped, session_size(session), size);
    enum fit data = fit_under(data_limit, usage.data, session_size(session), size);
    if (MAXIMUM(space, data) != FITS_WITHOUT_US)
        return WIRE_NO_FAILURE;
    return space == FITS_WITHOUT_US ? WIRE_NEAR_ADDRESS_LIMIT : WIRE_NEAR_DATA_LIMIT;
}

static bool leave_and_give_way(struct recorder *recorder, enum wire_failure failure)
{
    struct channel *channel = recorder->stream.channel;
    if (failure) {
        atomic_store(&channel->header->wants_memory, true);
        gate_fail(channel, failure);
    }
    thread_leave(recorder);
    if (failure)
        session_free_if_due();
    return failure != WIRE_NO_FAILURE;
}

bool limits_leave_and_make_room(struct recorder *recorder, uint64_t size)
{
    return leave_and_give_way(recorder, limit_in_the_way(recorder->session, size));
}

// The kernel compares all of the address space with the limit.
static bool make_room_to_lock(void)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    struct usage usage = {0};
    if (!recorder)
        return false;
    read_usage(&usage);
    bool is_in_the_way = fit_under(limit_on(RLIMIT_MEMLOCK).rlim_cur, usage.mapped,
                                   session_size(recorder->session), 0) == FITS_WITHOUT_US;
    return leave_and_give_way(recorder, is_in_the_way ? WIRE_NEAR_LOCK_LIMIT : WIRE_NO_FAILURE);
}

static void unlock_ours(void)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (recorder) {
        session_unlock(recorder->session);
        thread_leave(recorder);
    }
    pages_unlock_lasting();
}

void hook_mlockall(struct call *call)
{
    int flags = (int)call->arguments[0];
    if (flags & MCL_FUTURE)
        pages_expect_locking();
    if (!(flags & MCL_CURRENT))
        return;
    session_free_if_due();
    if ((int)call_original(call) == 0 || (make_room_to_lock() && (int)call_original_again(call) == 0))
        unlock_ours();
}
