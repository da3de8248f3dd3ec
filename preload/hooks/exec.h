// The hooks on exec, which carry a recording over into the next program.
// Safe in a vfork child, on posix_spawn's small stack.
#pragma once

#include <stdint.h>

typedef int exec_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

int hook_execve(uintptr_t path, uintptr_t arguments, uintptr_t environment, uintptr_t,
                exec_function *original);
int hook_fexecve(uintptr_t fd, uintptr_t arguments, uintptr_t environment, uintptr_t,
                 exec_function *original);
// This one has five arguments of its own.
int hook_execveat(uintptr_t directory, uintptr_t path, uintptr_t arguments, uintptr_t environment,
                  uintptr_t flags, exec_function *original);
