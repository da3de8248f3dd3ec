// Runs a seccomp filter as the kernel would.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>

// Returns the filter's verdict, or SECCOMP_RET_KILL_PROCESS for a filter that the kernel would not load.
uint32_t bpf_run(const struct sock_filter *code, size_t length, const struct seccomp_data *call);
