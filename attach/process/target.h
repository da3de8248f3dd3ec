// The target is the profiled program as seen from outside. This module identifies it, and reads and writes
// its memory.
#pragma once

#include "share/linux/proc.h"
#include "share/util/error.h"

// These are the errors for a program that went away in the middle of an operation.
#define TARGET_ENDED "it ended meanwhile"
#define TARGET_ENDED_OR_EXECED "it ended, or called exec, meanwhile"

// A target stands for one address space, so it must be opened again after an exec.
struct target {
    pid_t pid;
    char name[32];
    int memory; // /proc/PID/mem; -1 if only the program's files can be read
    int root;
};

// `need_memory` is false for our own children, whose code can be read from their files instead.
bool target_init(struct target *target, pid_t pid, bool need_memory, struct error *error);
void target_deinit(struct target *target);

// Returns an id under which /proc shows the program's memory and files. It differs from `pid` once the main
// thread has exited.
pid_t target_view(const struct target *target);

// Returns false once the program has ended or called exec.
bool target_is_alive(const struct target *target);

// These two functions ignore page protection, as a debugger does, where the kernel allows that.
// Code is written with tracing_write_code.
bool target_read(const struct target *target, uint64_t address, void *bytes, size_t size);
bool target_write(const struct target *target, uint64_t address, const void *bytes, size_t size);
// Writes to the unused part of a thread's stack, but never over a guard page.
bool target_write_stack(const struct target *target, pid_t tid, uint64_t address, const void *bytes,
                        size_t size);

// Opens the file behind a mapping, or returns -1. With enough privileges this works even if the file was
// deleted or replaced.
int target_open_mapped_file(const struct target *target, const struct mapping *mapping);

// Sets the error to why ptrace was refused for this thread, and what would help.
void target_explain_refusal(pid_t tid, struct error *error);

uint64_t random_id(void);
