// Holds a thread's registers, from ptrace or from a core file, as roots for the leak scan.
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>
#include <sys/user.h>

enum {
    GENERAL_WORDS = sizeof(struct user_regs_struct) / sizeof(uint64_t),
    // This covers the XSAVE area up to the last AVX-512 register.
    VECTOR_WORDS = 2688 / sizeof(uint64_t),
};

struct thread_registers {
    uint64_t tid, sp;
    uint64_t thread_pointer; // 0 for a thread that was not stopped, of which little is known
    int64_t syscall; // negative outside a system call
    uint64_t words[GENERAL_WORDS + VECTOR_WORDS];
};

static inline void registers_set_general(struct thread_registers *thread, const struct user_regs_struct *user)
{
    thread->sp = user->rsp;
    thread->thread_pointer = user->fs_base;
    thread->syscall = (int64_t)user->orig_rax;
    memcpy(thread->words, user, sizeof *user);
}

// For a thread that was not stopped. This word follows those that hold its system call's arguments.
static inline void registers_set_pc(struct thread_registers *thread, uint64_t pc)
{
    thread->words[offsetof(struct user_regs_struct, rip) / sizeof(uint64_t)] = pc;
}

static inline bool registers_are_in_note(uint64_t type)
{
    return type == NT_FPREGSET || type == NT_X86_XSTATE;
}

// `area` is in the FXSAVE or XSAVE format.
static inline void registers_set_vectors(struct thread_registers *thread, const void *area, size_t size)
{
    if (size)
        memcpy(thread->words + GENERAL_WORDS, area, MIN(size, VECTOR_WORDS * sizeof(uint64_t)));
}
