// Hooks the functions that end a program image. An exec continues the recording in the next program. Safe in
// a vfork child and on posix_spawn's small stack.
#pragma once

#include "preload/base/call.h"

typedef int exec_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

int hook_execve(uintptr_t path, uintptr_t arguments, uintptr_t environment, uintptr_t,
                exec_function *original);
int hook_fexecve(uintptr_t fd, uintptr_t arguments, uintptr_t environment, uintptr_t,
                 exec_function *original);
// This one has five arguments of its own.
int hook_execveat(uintptr_t directory, uintptr_t path, uintptr_t arguments, uintptr_t environment,
                  uintptr_t flags, exec_function *original);

// Makes a call of libc's syscall for execve or execveat.
call_hook exec_by_syscall;

// Hooks _exit, to count a child that has done nothing else, and to hold the program for a leak scan under
// --find-leaks.
call_hook hook_exit;
