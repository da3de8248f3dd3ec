#include "attach/process/libc.h"

#include <linux/futex.h>
#include <pthread.h>
#include <string.h>

enum { LOCK_WORDS = sizeof(pthread_mutex_t) / sizeof(uint64_t) };

// The offsets of the locks in the loader's state differ between versions, so a lock is recognised by its
// content.
static bool is_lock(const uint64_t *words, struct __pthread_mutex_s *lock)
{
    memcpy(lock, words, sizeof *lock);
    return lock->__kind == PTHREAD_MUTEX_RECURSIVE && lock->__lock >= 0 && lock->__lock <= 2 &&
           !lock->__list.__prev && !lock->__list.__next;
}

static bool has_held_lock(const uint64_t *words, size_t size)
{
    struct __pthread_mutex_s lock;
    for (size_t i = 0; (i + LOCK_WORDS) * sizeof *words <= size; i++) {
        if (is_lock(words + i, &lock) && lock.__lock && lock.__count > 0 && lock.__owner > 0)
            return true;
    }
    return false;
}

// The lock of dlopen follows the number of namespaces, and the lock of dl_iterate_phdr comes next.
static size_t find_dlopen_lock(const uint64_t *words, size_t size)
{
    enum { MOST_NAMESPACES = 16 };
    struct __pthread_mutex_s lock;
    for (size_t i = 1; i * sizeof *words + 2 * sizeof lock <= size; i++) {
        if (words[i - 1] >= 1 && words[i - 1] <= MOST_NAMESPACES && is_lock(words + i, &lock) &&
            is_lock(words + i + LOCK_WORDS, &lock))
            return i * sizeof *words;
    }
    return 0;
}

static bool may_wait_for_lock(int futex_operation)
{
    return (futex_operation & FUTEX_CMD_MASK) != FUTEX_WAIT_BITSET;
}

const struct libc_traits glibc_traits = {
    .marker = "gnu_get_libc_version",
    .companions = (const char *const[]){"libpthread-", "libpthread.", "libdl-", "libdl.", NULL},
    .loader_hook = "_dl_debug_state",
    .loader_debug = "_r_debug",
    .loader_state = "_rtld_global",
    // Before 2.34, dlopen is in libdl, which the program may not have loaded. The mode is __RTLD_DLOPEN.
    .dlopens = {{"dlopen"}, {"__libc_dlopen_mode", 0x80000000}},
    .pending_dlerror = "__libc_dlerror_result",
    .lock_size = sizeof(pthread_mutex_t),
    .has_held_lock = has_held_lock,
    .find_dlopen_lock = find_dlopen_lock,
    .may_wait_for_lock = may_wait_for_lock,
    .writes_under_lock = "malloc_stats",
    // The frames are start_thread and clone, or __libc_start_main and its helper.
    .most_startup_frames = 2,
};
