// The stub has no unwind data, and pthread_cancel would stop there, with the thread's destructors not run. So
// a remainder makes its calls from libc's code, and returns through more of it, whose unwind data leads on to
// the program's own frame: see struct stub_path.
#pragma once

#include "attach/process/modules.h"
#include "stub_code.h"

// Starts zeroed.
struct unwind_path {
    struct stub_path places;
    uint64_t searched_to;
    bool is_checked;
};

// Proposes places in libc, other than the last. Once there are none left, they are 0 and pass the check.
void unwind_path_next(struct unwind_path *path, const struct modules *modules);

// For a thread whose frame has been written with those places: whether it unwinds to the program's pc.
bool unwind_path_check(struct unwind_path *path, struct modules *modules, const struct cpu_registers *thread,
                       uint64_t program_pc);
