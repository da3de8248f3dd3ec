// Works out the system calls that do what is left of another.
#pragma once

#include "attach/process/blocking_call.h"
#include "stub_code.h"

struct remainder {
    struct stub_remainder head;
    struct stub_step steps[4];
    size_t step_count;
    // What the steps point to, and then the steps.
    uint64_t body[80];
    size_t body_size;
};

// For a thread with the registers `program`. `done` counts what the call has moved so far, and `deadline_us`
// is 0 if it has no timeout. False if the call's arguments cannot be read.
bool remainder_init(struct remainder *remainder, const struct blocking_call *call,
                    const struct target *target, const struct cpu_registers *program, uint64_t done,
                    uint64_t deadline_us);

// Rounded up.
uint64_t remainder_milliseconds(uint64_t deadline_us);

// Whether the last of the `done` messages of a sendmmsg went out only in part, as it may on a stream.
bool remainder_has_half_message(const struct blocking_call *call, const struct target *target, uint64_t done);
