// Writes a program's code through one of its stopped threads. A kernel whose proc_mem.force_override is
// "never" or "ptrace" refuses such writes through /proc/PID/mem, but lets PTRACE_POKETEXT make them.
#pragma once

#include "attach/process/target.h"

// Up to eight bytes are written in one step. Nothing is written where the bytes are there already.
bool poke_code(const struct target *target, pid_t tid, uint64_t address, const void *bytes, size_t size);
