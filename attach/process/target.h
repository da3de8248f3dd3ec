// The program under study, seen from outside: who it is, and its memory.
#pragma once

#include "share/util/error.h"
#include "share/util/proc.h"

// One address space: after an exec, open it again.
struct target {
    pid_t pid;
    char name[32];
    int memory; // /proc/PID/mem; -1 where only the program's files can be read
    int root;
};

// `need_memory` is false for our own children, whose code can be read from their files instead.
bool target_init(struct target *target, pid_t pid, bool need_memory, struct error *error);
void target_deinit(struct target *target);

// The id under which /proc shows the program's memory and files. Not `pid` once that thread is gone.
pid_t target_view(const struct target *target);

// False once the program has ended or called exec.
bool target_is_alive(const struct target *target);

// These ignore page protection, as a debugger does.
bool target_read(const struct target *target, uint64_t address, void *bytes, size_t size);
bool target_write(const struct target *target, uint64_t address, const void *bytes, size_t size);
// For the unused part of a thread's stack. It does not write over a guard page.
bool target_write_stack(const struct target *target, pid_t tid, uint64_t address, const void *bytes,
                        size_t size);

// The file behind a mapping, even if it was deleted or replaced since, where we may open that; or -1.
int target_open_mapped_file(const struct target *target, const struct mapping *mapping);

// Says why ptrace was refused for this thread, and what would help.
void target_explain_refusal(pid_t tid, struct error *error);

uint64_t random_id(void);
