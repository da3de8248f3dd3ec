// Lets an unwinder get past the stub. The stub has no unwind data, so pthread_cancel would stop there and
// skip the thread's destructors. A remainder therefore makes its calls from libc's code and returns through
// more of it, whose unwind data leads to the program's own frame. See struct stub_path.
#pragma once

#include "attach/process/modules.h"
#include "stub_code.h"

// A path starts zeroed.
struct unwind_path {
    struct stub_path places;
    uint64_t searched_to;
    bool is_checked;
};

// Proposes the next candidate addresses in libc. When none are left, the addresses are 0 and pass the check.
void unwind_path_next(struct unwind_path *path, const struct modules *modules);

// Returns true if a thread whose frame was written with those addresses unwinds to the program's pc.
bool unwind_path_check(struct unwind_path *path, struct modules *modules, const struct cpu_registers *thread,
                       uint64_t program_pc);
