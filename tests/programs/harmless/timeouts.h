// The state's timeout in the forms that calls take, or NULL if it has none.
#ifndef TIMEOUTS_H
#define TIMEOUTS_H
#include "state.h"

static inline struct timespec *timeout_after(struct timespec start)
{
    static struct timespec end;
    int64_t ns = start.tv_nsec + timeout_ms * NS_PER_MS;
    end = (struct timespec){start.tv_sec + ns / 1000000000, ns % 1000000000};
    return timeout_ms < 0 ? NULL : &end;
}

static inline struct timespec *timeout(void)
{
    return timeout_after((struct timespec){0});
}

static inline struct timespec *deadline(clockid_t clock)
{
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return timeout_after(now);
}

// For a call whose timeout the kernel only reads. A program may use such a value again.
static inline long with_constant_timeout(long (*call)(const struct timespec *))
{
    const struct timespec *given = timeout();
    long result = call(given);
    CHECK(!given || given->tv_sec * 1000 + given->tv_nsec / NS_PER_MS == timeout_ms);
    return result;
}
#endif
