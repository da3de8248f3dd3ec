#include "reader/store/store.h"

#include "reader/store/upkeep.h"
#include "reader/trace/rewrite/live_trace.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/file.h>

#define LOCK_NAME ".memattach-store.lock"

enum {
    SHORTEST_PAUSE_MS = 50,
    LONGEST_PAUSE_MS = 4000,
    // The pauses allow for a growth of this many bytes in a millisecond, or of four times what was last seen.
    LEAST_GROWTH = 2000,
    // A reader gets this long to answer, and a microsecond more for each byte of its trace.
    ANSWER_US = 10000000,
};

static sigset_t coarsening_signal(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, COARSENING_SIGNAL);
    return set;
}

static int ask_reader(void *context __attribute__((unused)), int directory, const struct folder_entry *entry,
                      unsigned request)
{
    sigset_t set = coarsening_signal();
    siginfo_t answer;
    // This is the late answer of a reader that was given up on.
    sigtimedwait(&set, &answer, &(struct timespec){0});
    AUTO_CLOSE int fd = folder_open(directory, &entry->name);
    pid_t reader = fd < 0 ? 0 : live_trace_writer(fd);
    close_fd_at(&fd);
    if (!reader || sigqueue(reader, COARSENING_SIGNAL, (union sigval){(int)request}) != 0)
        return reader ? errno : ESRCH;
    for (uint64_t deadline_us = monotonic_us() + ANSWER_US + entry->size; monotonic_us() < deadline_us;) {
        if (sigtimedwait(&set, &answer, &(struct timespec){0, SHORTEST_PAUSE_MS * 1000000L}) > 0 &&
            answer.si_pid == reader && answer.si_code == SI_QUEUE)
            return answer.si_value.sival_int;
        AUTO_CLOSE int again = folder_open(directory, &entry->name);
        if (again < 0 || !live_trace_writer(again))
            return ESRCH;
    }
    return ETIMEDOUT;
}

static bool has_ended(int control, int timeout_ms)
{
    return poll(&(struct pollfd){control, POLLIN}, 1, timeout_ms) > 0;
}

// The store of a watch that was killed may still be at work.
static bool take_lock(int control, int directory, int *lock)
{
    for (bool has_told = false;; has_told = true) {
        if (*lock < 0)
            *lock =
                openat(directory, LOCK_NAME, O_CREAT | O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
        if (*lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) == 0)
            return true;
        if (errno != EWOULDBLOCK && !has_told)
            say("cannot keep the folder within --keep: cannot lock %s in it: %s", LOCK_NAME, strerror(errno));
        if (has_ended(control, 4 * SHORTEST_PAUSE_MS))
            return false;
    }
}

static uint64_t wall_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

int store_main(int control, int directory, uint64_t keep_bytes)
{
    sigset_t set = coarsening_signal();
    sigprocmask(SIG_BLOCK, &set, NULL);
    AUTO_CLOSE int lock = -1;
    if (!take_lock(control, directory, &lock))
        return 0;
    AUTO(upkeep) upkeep = {{directory}, keep_bytes, ask_reader};
    for (uint64_t pause_ms = 0, growth = LEAST_GROWTH; !has_ended(control, (int)pause_ms);) {
        uint64_t before = upkeep.inventory.total_bytes;
        bool has_worked = upkeep_step(&upkeep, wall_us(), false);
        if (pause_ms && upkeep.inventory.total_bytes > before)
            growth = MAXIMUM(LEAST_GROWTH, 4 * (upkeep.inventory.total_bytes - before) / pause_ms);
        if (!has_worked && !pause_ms)
            malloc_trim(0);
        pause_ms = has_worked ? 0
                              : MINIMUM(MAXIMUM(upkeep_headroom(&upkeep) / growth, SHORTEST_PAUSE_MS),
                                        LONGEST_PAUSE_MS);
    }
    while (upkeep_step(&upkeep, wall_us(), true))
        continue;
    return 0;
}
