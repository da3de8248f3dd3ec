// The operations of `struct libc` for glibc 2.17 and later. Call them through that table, in libc.h.
#pragma once

#include "preload/base/module.h"

char **glibc_initial_environment(int argument_count, char **arguments, char **environment);
int glibc_on_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void));
const struct r_debug *glibc_next_namespace(const struct r_debug *debug);
uintptr_t glibc_coroutine_exit(void);
size_t glibc_static_tls_size(const struct loaded_module *loader);
uintptr_t glibc_tls_module_id(const struct link_map *link, const Elf64_Phdr *segment);
