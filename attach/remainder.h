// Works out the one or two system calls that do what is left of another.
#pragma once

#include "attach/blocking_call.h"
#include "stub_code.h"

struct remainder {
    struct syscall first; // its number is negative if the last is enough
    struct stub_remainder stub;
};

// `address` is where `stub` will lie in the program. `done` counts what the call has moved so far, and
// `deadline_us` is 0 if it has no timeout. False if the call's arguments cannot be read.
bool remainder_init(struct remainder *remainder, const struct blocking_call *call,
                    const struct target *target, uint64_t address, uint64_t done, uint64_t deadline_us);

// Whether the last of the `done` messages of a sendmmsg went out only in part, as it may on a stream.
bool remainder_has_half_message(const struct blocking_call *call, const struct target *target, uint64_t done);

// Whether poll can wait for the rest of a file's timeout.
bool remainder_can_poll(const struct blocking_call *call);
