// Estimates when a sleeping thread's timeout expires. The kernel does not report that, but its scheduler
// shows when the thread last ran, and root can list the timers.
#pragma once

#include <stdint.h>
#include <sys/types.h>

// Returns when the thread went to sleep, on the clock of monotonic_us and never too early. Returns 0 if the
// scheduler's statistics are not available.
uint64_t deadline_asleep_since_us(pid_t tid);

// Returns when the thread last ran, on the scheduler clock of its processor. Returns 0 if it has moved to
// another processor since, or if the value is not available.
uint64_t deadline_last_run_us(pid_t tid);

struct deadline {
    uint64_t estimate_us; // counted from when the thread last ran; 0 for none
    // A wait with a spurious wakeup began before the thread last ran. `timer` is the last timer that expires
    // no later than the estimate, so it is the thread's own or lies nearer to the true deadline. It is 0 if
    // that makes no difference, or if no timer is listed.
    uint64_t timer, timer_us;
};

// Unless `timer_function` is NULL, this also searches the timers whose function has that text in its name.
struct deadline deadline_of_sleep(uint64_t asleep_since_us, uint64_t timeout_us, const char *timer_function);

// Returns the best deadline after the thread has stopped. The stop removes the thread's own timer, which
// identifies it.
uint64_t deadline_after_stop_us(const struct deadline *deadline);
