// When a sleeping thread's timeout ends. The kernel does not say, but its scheduler shows when the thread
// last ran, and root can list the timers.
#pragma once

#include <stdint.h>
#include <sys/types.h>

// On the clock of monotonic_us, and never too early; 0 if the scheduler's figures cannot be had.
uint64_t deadline_asleep_since_us(pid_t tid);

// A wait that woke in vain began before its thread last ran. This gives the last timer that ends no later
// than `estimate_us`, which is the thread's own or lies nearer to it; the estimate where none is listed.
uint64_t deadline_of_timer_us(uint64_t estimate_us, uint64_t asleep_since_us);
