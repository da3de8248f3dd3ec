// Puts our routines into the unused end of a module's last page of code. That takes no system call in the
// program, and none of its address space.
#pragma once

#include "attach/ptrace/unwind_path.h"

struct stub {
    const struct target *target;
    struct modules *modules;
    uint64_t address; // 0 if there is no room, or the kernel does not let us write code
    uint8_t *replaced; // what to put back; NULL once it has to stay
    int lock;
    struct unwind_path path; // found when first needed
};

void stub_init(struct stub *stub, struct modules *modules);
void stub_deinit(struct stub *stub);

// For when a thread goes on in it after we have left. The next memattach finds it there.
void stub_keep(struct stub *stub);
