#include "preload/base/limits.h"

#include "preload/base/system.h"

#include <fcntl.h>
#include <sys/resource.h>

struct usage {
    uint64_t mapped, data; // in bytes
};

bool omits_limit_calls;

static struct rlimit limit_on(int resource)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    if (!omits_limit_calls)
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

// Returns zeros if the usage is unknown, as it is in a process whose main thread has ended.
static struct usage read_usage(void)
{
    enum { MAPPED_FIELD = 0, DATA_FIELD = 5 };
    char text[128] = "";
    uint64_t pages[DATA_FIELD + 1] = {0};
    long fd = sandbox_forbidden_call(TO_SPARE_LIMITS)
                  ? -1
                  : SYSCALL(openat, AT_FDCWD, "/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return (struct usage){0};
    long size = SYSCALL(read, fd, text, sizeof text);
    SYSCALL(close, fd);
    for (long at = 0, field = 0; at < size && field <= DATA_FIELD; at++) {
        if (text[at] == ' ')
            field++;
        else
            pages[field] = pages[field] * 10 + (uint64_t)(text[at] - '0');
    }
    return (struct usage){pages[MAPPED_FIELD] * page_size, pages[DATA_FIELD] * page_size};
}

enum fit { FITS, FITS_WITHOUT_US, FITS_IN_NO_CASE };

// `used` is 0 if it is unknown. The library then assumes that its own memory is in the way.
static enum fit fit_under(uint64_t limit, uint64_t used, uint64_t ours, uint64_t size)
{
    // An allocator asks the kernel for more than the program asked of it.
    enum { SLACK = 4 << 20 };
    if (limit == RLIM_INFINITY)
        return FITS;
    if (size > limit || used - MINIMUM(used, ours) > limit - size)
        return FITS_IN_NO_CASE;
    return used && used + SLACK <= limit - size ? FITS : FITS_WITHOUT_US;
}

enum wire_failure limits_allocation_failure(uint64_t our_size, uint64_t size)
{
    uint64_t space_limit = limit_on(RLIMIT_AS).rlim_cur, data_limit = limit_on(RLIMIT_DATA).rlim_cur;
    if (space_limit == RLIM_INFINITY && data_limit == RLIM_INFINITY)
        return WIRE_NO_FAILURE;
    struct usage usage = read_usage();
    enum fit space = fit_under(space_limit, usage.mapped, our_size, size);
    enum fit data = fit_under(data_limit, usage.data, our_size, size);
    if (MAXIMUM(space, data) != FITS_WITHOUT_US)
        return WIRE_NO_FAILURE;
    return space == FITS_WITHOUT_US ? WIRE_NEAR_ADDRESS_LIMIT : WIRE_NEAR_DATA_LIMIT;
}

enum wire_failure limits_lock_failure(uint64_t our_size)
{
    // The kernel compares all of the address space with the limit.
    enum fit fit = fit_under(limit_on(RLIMIT_MEMLOCK).rlim_cur, read_usage().mapped, our_size, 0);
    return fit == FITS_WITHOUT_US ? WIRE_NEAR_LOCK_LIMIT : WIRE_NO_FAILURE;
}
