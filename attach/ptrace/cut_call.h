// Repairs a system call that a ptrace stop has interrupted, or cut, so that it ends as it would have without
// the stop. The call restarts instead of failing with EINTR, keeps its deadline, and moves the rest of its
// data.
#pragma once

#include "attach/process/activity.h"
#include "attach/ptrace/stub.h"

struct cut_call {
    bool was_cut; // the thread will go on waiting when it is released
    // These are the registers as the program sees them. The thread's real ones may lead into the stub.
    struct cpu_registers program;
    struct blocking_call call;
    bool is_in_stub, is_retimed, has_updated_timeout;
    uint64_t message_length; // see struct stub_step
    bool needs_socket_settings; // the settings may call for a second repair
    uint64_t asleep_since_us; // valid if needs_socket_settings is set
    uint64_t done, deadline_us, stopped_us;
};

// Repairs the call of a thread that has just stopped, and updates `registers`. `seen` is its activity before
// the stop. The second function repeats the repair once the settings of the call's socket are known.
void cut_call_repair(struct cut_call *cut, struct stub *stub, pid_t tid, const struct activity *seen,
                     struct cpu_registers *registers);
void cut_call_repair_with(struct cut_call *cut, struct stub *stub, pid_t tid, const struct open_file *file,
                          struct cpu_registers *registers);

// Fills in only `program` and `was_cut`. This is for a stop that the program would have had anyway.
void cut_call_observe(struct cut_call *cut, const struct stub *stub, const struct cpu_registers *registers);

// Subtracts the duration of the stop from the call's timeout. Call this just before the thread is released.
void cut_call_resume(struct cut_call *cut, struct stub *stub, pid_t tid, struct cpu_registers *registers);
