#include "attach/inject/loader_locks.h"

#include "share/util/units.h"

#include <pthread.h>
#include <string.h>

enum { MOST_WORDS = 2048 };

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

// Returns how many bytes it has read.
static size_t read_state(const struct modules *modules, uint64_t words[MOST_WORDS], uint64_t *address)
{
    struct symbol state = module_symbol(modules, modules->loader, "_rtld_global");
    size_t size = MINIMUM(state.size, MOST_WORDS * sizeof *words);
    *address = state.address;
    return target_read(modules->target, state.address, words, size) ? size : 0;
}

bool loader_locks_are_free(const struct modules *modules)
{
    uint64_t words[MOST_WORDS], address;
    size_t size = read_state(modules, words, &address);
    for (size_t i = 0; i * sizeof *words + sizeof(pthread_mutex_t) <= size; i++) {
        if (is_held_lock(words + i))
            return false;
    }
    return true;
}

// It follows the number of namespaces, and the lock of dl_iterate_phdr follows it.
static uint64_t lock_of_dlopen(const struct modules *modules)
{
    enum { LOCK_WORDS = sizeof(pthread_mutex_t) / sizeof(uint64_t), MOST_NAMESPACES = 16 };
    struct __pthread_mutex_s lock;
    uint64_t words[MOST_WORDS], address;
    size_t size = read_state(modules, words, &address);
    for (size_t i = 1; i * sizeof *words + 2 * sizeof lock <= size; i++) {
        if (words[i - 1] >= 1 && words[i - 1] <= MOST_NAMESPACES && is_lock(words + i, &lock) &&
            is_lock(words + i + LOCK_WORDS, &lock))
            return address + i * sizeof *words;
    }
    return 0;
}

bool loader_call_locked(struct remote *remote, uint64_t function, uint64_t first, uint64_t second,
                        long *result, struct error *error)
{
    enum { TIMEOUT_US = 1000 };
    const struct modules *modules = remote->tracing->modules;
    struct stub_locked_call call = {lock_of_dlopen(modules),
                                    modules_symbol(modules, ROLE_LIBC, "pthread_mutex_trylock").address,
                                    modules_symbol(modules, ROLE_LIBC, "pthread_mutex_unlock").address,
                                    function,
                                    {first, second}};
    // Before glibc 2.34, a program without libpthread lacks the function, but has no other thread either.
    if (!call.try_lock || !call.unlock || remote->tracing->threads.count == 1)
        return remote_call(remote, function, first, second, result, error);
    if (!call.mutex)
        return fail(error, "the lock of its dynamic loader cannot be found; use memattach run");
    for (uint64_t deadline = monotonic_us() + TIMEOUT_US; remote_call_locked(remote, &call, result, error);) {
        if (*result != STUB_NOT_LOCKED || monotonic_us() >= deadline)
            return true;
    }
    return false;
}

bool loader_await_dlopen(struct borrowing *borrowing, struct error *error)
{
    enum { RETRY_US = 200 };
    struct tracing *tracing = borrowing->tracing;
    uint64_t address = lock_of_dlopen(tracing->modules), lock[sizeof(pthread_mutex_t) / sizeof(uint64_t)];
    do {
        if (!safe_point_may_wait(&borrowing->wait, tracing->target, "holding the dynamic loader's lock",
                                 error))
            return false;
        tracing_sleep(tracing, RETRY_US);
    } while (target_read(tracing->target, address, lock, sizeof lock) && is_held_lock(lock));
    return true;
}
