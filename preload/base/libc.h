// Everything that the library must know about the C library it runs on, as one table for each libc. The
// table is chosen at compile time, so that the hot path reads its fields as constants.
#pragma once

#include "platform.h"
#include "preload/base/glibc.h"

struct libc {
    // The offset of the thread id in libc's thread descriptor.
    size_t thread_id_at;
    // Returns an address in or just above the stack of the calling thread, which is not the main thread.
    uintptr_t (*thread_stack_top)(void);
    // Takes the arguments of a constructor. Returns the environment if it is still the kernel's, or else
    // NULL.
    char **(*initial_environment)(int argument_count, char **arguments, char **environment);
    // Does what pthread_atfork does, and returns 0 or an errno.
    int (*on_fork)(void (*prepare)(void), void (*parent)(void), void (*child)(void));
    // Returns the loader's next list of modules, or NULL.
    const struct r_debug *(*next_namespace)(const struct r_debug *debug);
    // Returns the return address that makecontext gives a coroutine's first function.
    uintptr_t (*coroutine_exit)(void);
    // Returns the size of static thread-local storage without the descriptor, or 0 if it is unknown.
    size_t (*static_tls_size)(const struct loaded_module *loader);
    // Returns the module's id for __tls_get_addr, or 0. It must take none of the loader's locks.
    uintptr_t (*tls_module_id)(const struct link_map *link, const Elf64_Phdr *tls_segment);
};

#ifdef __GLIBC__
static const struct libc libc = {
    .thread_id_at = PLATFORM_GLIBC_THREAD_ID_AT,
    .thread_stack_top = platform_thread_descriptor,
    .initial_environment = glibc_initial_environment,
    .on_fork = glibc_on_fork,
    .next_namespace = glibc_next_namespace,
    .coroutine_exit = glibc_coroutine_exit,
    .static_tls_size = glibc_static_tls_size,
    .tls_module_id = glibc_tls_module_id,
};
#else
#error "preload/base/libc.h has no table for this C library"
#endif

// The thread id as libc has cached it. A vfork child has its parent's, and before glibc 2.34 the main thread
// has 0 unless libpthread is loaded.
ALWAYS_INLINE int32_t libc_thread_id(void)
{
    return platform_descriptor_field(libc.thread_id_at);
}
