// Builds a remainder: the system calls that do what is left of an interrupted call.
#pragma once

#include "attach/process/blocking_call.h"
#include "stub_code.h"

struct remainder {
    struct stub_remainder head;
    struct stub_step steps[4];
    size_t step_count;
    // The body holds the data that the steps point to, followed by the steps.
    uint64_t body[80];
    size_t body_size;
};

// Builds the remainder for a thread with the registers `program`. `done` counts what the call has moved so
// far, and `deadline_us` is 0 if it has no timeout. Returns false if the call's arguments cannot be read.
bool remainder_init(struct remainder *remainder, const struct blocking_call *call,
                    const struct target *target, const struct cpu_registers *program, uint64_t done,
                    uint64_t deadline_us);

// Returns true if the remainder of a call that has already moved data waits in poll.
bool remainder_polls_for_the_rest(const struct blocking_call *call);

// Returns the time until the deadline, rounded up.
uint64_t remainder_milliseconds(uint64_t deadline_us);

// Returns true if the last of the `done` messages of a sendmmsg was sent only in part, as can happen on a
// stream.
bool remainder_has_half_message(const struct blocking_call *call, const struct target *target, uint64_t done);
