// When a sleeping thread's timeout ends. The kernel does not say, but its scheduler shows when the thread
// last ran, and root can list the timers.
#pragma once

#include <stdint.h>
#include <sys/types.h>

// On the clock of monotonic_us, and never too early; 0 if the scheduler's figures cannot be had.
uint64_t deadline_asleep_since_us(pid_t tid);

// When it last ran, on the clock of its processor's scheduler. 0 if it has moved to another since, or if that
// cannot be had.
uint64_t deadline_last_run_us(pid_t tid);

struct deadline {
    uint64_t estimate_us; // from when it last ran; 0 for none
    // A wait that woke in vain began before that. This is the last timer to end no later than the estimate,
    // which is the thread's own or lies nearer to it. 0 where that makes no difference, or none is listed.
    uint64_t timer, timer_us;
};

// Looks among the timers whose function has this in its name, unless it is NULL.
struct deadline deadline_of_sleep(uint64_t asleep_since_us, uint64_t timeout_us, const char *timer_function);

// Once the thread has stopped, and its timer is therefore gone.
uint64_t deadline_after_stop_us(const struct deadline *deadline);
