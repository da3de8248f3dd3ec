#include "attach/loader_locks.h"

#include "share/util/units.h"

#include <pthread.h>
#include <string.h>

enum { PATIENCE_US = 20000, RETRY_US = 20, MOST_WORDS = 2048 };

// Their places in the loader's state differ between versions, so they are known by their shape.
static bool is_lock(const uint64_t *words, struct __pthread_mutex_s *lock)
{
    memcpy(lock, words, sizeof *lock);
    return lock->__kind == PTHREAD_MUTEX_RECURSIVE && lock->__lock >= 0 && lock->__lock <= 2 &&
           !lock->__list.__prev && !lock->__list.__next;
}

static bool is_held_lock(const uint64_t *words)
{
    struct __pthread_mutex_s lock;
    return is_lock(words, &lock) && lock.__lock && lock.__count > 0 && lock.__owner > 0;
}

bool loader_locks_come_free(const struct modules *modules)
{
    struct symbol state = module_symbol(modules, modules->loader, "_rtld_global");
    uint64_t words[MOST_WORDS], deadline = monotonic_us() + PATIENCE_US;
    bool was_free[MOST_WORDS] = {0};
    size_t size = MINIMUM(state.size, sizeof words);
    while (target_read(modules->target, state.address, words, size)) {
        bool all_were_free = true;
        for (size_t i = 0; i * sizeof *words + sizeof(pthread_mutex_t) <= size; i++) {
            was_free[i] |= !is_held_lock(words + i);
            all_were_free &= was_free[i];
        }
        if (all_were_free || monotonic_us() >= deadline)
            return all_were_free;
        sleep_us(RETRY_US);
    }
    return true;
}

// It follows the number of namespaces, and the lock of dl_iterate_phdr follows it.
uint64_t loader_lock_of_dlopen(const struct modules *modules)
{
    enum { LOCK_WORDS = sizeof(pthread_mutex_t) / sizeof(uint64_t), MOST_NAMESPACES = 16 };
    struct symbol state = module_symbol(modules, modules->loader, "_rtld_global");
    struct __pthread_mutex_s lock;
    uint64_t words[MOST_WORDS];
    size_t size = MINIMUM(state.size, sizeof words);
    if (!target_read(modules->target, state.address, words, size))
        return 0;
    for (size_t i = 1; i * sizeof *words + 2 * sizeof lock <= size; i++) {
        if (words[i - 1] >= 1 && words[i - 1] <= MOST_NAMESPACES && is_lock(words + i, &lock) &&
            is_lock(words + i + LOCK_WORDS, &lock))
            return state.address + i * sizeof *words;
    }
    return 0;
}
