#include "attach/loader_locks.h"

#include "share/util/units.h"

#include <pthread.h>
#include <string.h>

enum { PATIENCE_US = 20000, RETRY_US = 20, MOST_WORDS = 2048 };

static bool is_held_lock(const uint64_t *words)
{
    pthread_mutex_t lock;
    memcpy((void *)&lock, words, sizeof lock);
    return lock.__data.__kind == PTHREAD_MUTEX_RECURSIVE &&
           (lock.__data.__lock == 1 || lock.__data.__lock == 2) && lock.__data.__count > 0 &&
           lock.__data.__owner > 0;
}

// Their places in the loader's state differ between versions, so they are known by their shape.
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
