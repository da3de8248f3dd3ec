#include "attach/process/deadline.h"

#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <time.h>

// The line is "se.exec_start : MILLISECONDS.NANOSECONDS", on the task clock of the thread's processor.
uint64_t deadline_last_run_us(pid_t tid)
{
    AUTO_FREE char *figures = proc_read_thread(tid, "sched");
    const char *line = figures ? strstr(figures, "\nse.exec_start") : NULL,
               *colon = line ? strchr(line, ':') : NULL;
    return colon ? (uint64_t)(strtod(colon + 1, NULL) * 1000) : 0;
}

struct calibration {
    uint64_t task_clock_us, monotonic_us;
};

// Each processor's task clock leaves out its interrupts and stolen time, so we read the clock by running on
// that processor.
static struct calibration calibrate(int cpu)
{
    struct calibration calibration = {0};
    cpu_set_t allowed, only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || sched_setaffinity(0, sizeof only, &only) != 0)
        return calibration;
    // Asking for our processor time makes the kernel update our own se.exec_start.
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &(struct timespec){0});
    // With the reads in this order, a delay between them makes the estimate late and not early.
    calibration.task_clock_us = deadline_last_run_us(getpid());
    calibration.monotonic_us = monotonic_us();
    sched_setaffinity(0, sizeof allowed, &allowed);
    return calibration;
}

uint64_t deadline_asleep_since_us(pid_t tid)
{
    // NTP steers the monotonic clock, but not the scheduler's, by up to one part in this many.
    enum { DRIFT_DIVISOR = 2000, PROCESSOR_FIELD = 39 };
    static struct calibration calibrations[CPU_SETSIZE];
    uint64_t ran_us = deadline_last_run_us(tid);
    int cpu = (int)proc_stat_number(tid, PROCESSOR_FIELD);
    if (!ran_us || cpu < 0 || cpu >= CPU_SETSIZE)
        return 0;
    struct calibration *calibration = &calibrations[cpu];
    if (calibration->task_clock_us < ran_us)
        *calibration = calibrate(cpu);
    if (calibration->task_clock_us < ran_us)
        return 0;
    uint64_t asleep_us = calibration->task_clock_us - ran_us;
    return calibration->monotonic_us - asleep_us + asleep_us / DRIFT_DIVISOR;
}

static char *read_timers(void)
{
    return read_file_at(AT_FDCWD, "/proc/timer_list", NULL);
}

// A timer is listed as " #N: <ID>, FUNCTION, S:01\n # expires at SOONEST-LATEST nsecs [in SOONEST to LATEST
// nsecs]".
static void find_later_timer(struct deadline *deadline, const char *function)
{
    enum { MARGIN_US = 1000 };
    uint64_t before = monotonic_us();
    AUTO_FREE char *list = read_timers();
    uint64_t after = monotonic_us();
    for (char *at = list, *left; at && (at = strstr(at, ": <")) && (left = strstr(at, "[in ")); at = left) {
        uint64_t id = strtoull(at + strlen(": <"), &at, 16);
        int64_t left_us = strtoll(left + strlen("[in "), NULL, 10) / 1000;
        if (memmem(at, (size_t)(left - at), function, strlen(function)) && left_us > 0 &&
            before + (uint64_t)left_us <= deadline->estimate_us + MARGIN_US &&
            after + (uint64_t)left_us > deadline->timer_us)
            *deadline = (struct deadline){deadline->estimate_us, id, after + (uint64_t)left_us};
    }
}

struct deadline deadline_of_sleep(uint64_t asleep_since_us, uint64_t timeout_us, const char *timer_function)
{
    // The list is read several times. The kernel lists timers by their position in a queue, and so skips one
    // if an earlier one expires meanwhile.
    enum { NOTABLE_US = 3000, READINGS = 4 };
    struct deadline deadline = {asleep_since_us + timeout_us};
    for (int i = 0; i < READINGS && timer_function && timeout_us > NOTABLE_US; i++) {
        find_later_timer(&deadline, timer_function);
        if (deadline.timer_us + NOTABLE_US > deadline.estimate_us)
            deadline.timer = 0;
        if (!deadline.timer)
            break;
    }
    return deadline;
}

uint64_t deadline_after_stop_us(const struct deadline *deadline)
{
    AUTO_FREE char *list = deadline->timer ? read_timers() : NULL;
    AUTO_FREE char *id = must_asprintf("<%016" PRIx64 ">", deadline->timer);
    return list && !strstr(list, id) ? deadline->timer_us : deadline->estimate_us;
}
