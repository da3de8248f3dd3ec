// Writes the stub into the unused end of a module's last page of code. That needs no system call in the
// program, and none of its address space.
#pragma once

#include "attach/ptrace/unwind_path.h"

struct stub {
    const struct target *target;
    struct modules *modules;
    uint64_t address; // 0 if there is no room, or it cannot be written
    bool needs_poking; // see poke.h
    uint8_t *unwritten; // the stub's bytes, while it waits for a thread to stop
    uint8_t *replaced; // the bytes to restore; NULL once the stub has to stay
    int lock;
    struct unwind_path path; // found when first needed
};

void stub_init(struct stub *stub, struct modules *modules);
void stub_deinit(struct stub *stub);

// Call this at each stop of a thread. A stub that needs poking is written at the first, and then stays, since
// no thread is stopped at the end.
void stub_finish_writing(struct stub *stub, pid_t tid);

// Leaves the stub in the program, for a thread that is still in it after we detach. The next memattach finds
// it there.
void stub_keep(struct stub *stub);
