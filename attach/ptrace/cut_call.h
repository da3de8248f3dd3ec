// Makes a system call that a stop has cut end as it would have without: it starts again in place of failing
// with EINTR, keeps its deadline, and moves the rest of its data.
#pragma once

#include "attach/process/activity.h"
#include "attach/ptrace/stub.h"

struct cut_call {
    bool was_cut; // so the thread goes on waiting when it is let go
    // The registers as the program has them, where the thread's own lead into the stub.
    struct cpu_registers program;
    struct blocking_call call;
    bool is_in_stub, is_retimed, has_updated_timeout;
    uint64_t message_length; // see struct stub_step
    bool needs_socket_settings; // which may call for another repair
    uint64_t asleep_since_us; // where it does
    uint64_t done, deadline_us, stopped_us;
};

// For a thread that has just stopped with these registers, which it changes. `seen` is from before the stop.
void cut_call_repair(struct cut_call *cut, struct stub *stub, pid_t tid, const struct activity *seen,
                     struct cpu_registers *registers);
void cut_call_repair_with(struct cut_call *cut, struct stub *stub, pid_t tid, const struct open_file *file,
                          struct cpu_registers *registers);

// Fills in `program` and `was_cut` alone, for a stop that the program would have had anyway.
void cut_call_observe(struct cut_call *cut, const struct stub *stub, const struct cpu_registers *registers);

// Just before the thread is let go: takes the time for which it was stopped off its timeout.
void cut_call_resume(struct cut_call *cut, struct stub *stub, pid_t tid, struct cpu_registers *registers);
