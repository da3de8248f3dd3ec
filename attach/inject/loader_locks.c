#include "attach/inject/loader_locks.h"

#include "share/util/units.h"

enum { MOST_WORDS = 2048 };

// Copies the loader's state, and returns its size in bytes.
static size_t read_state(const struct modules *modules, uint64_t words[MOST_WORDS], uint64_t *address)
{
    struct symbol state = module_symbol(modules, modules->loader, modules->libc_traits->loader_state);
    size_t size = MINIMUM(state.size, MOST_WORDS * sizeof *words);
    *address = state.address;
    return target_read(modules->target, state.address, words, size) ? size : 0;
}

bool loader_locks_are_free(const struct modules *modules)
{
    uint64_t words[MOST_WORDS], address;
    return !modules->libc_traits->has_held_lock(words, read_state(modules, words, &address));
}

// Returns the lock's address, or 0.
static uint64_t lock_of_dlopen(const struct modules *modules)
{
    uint64_t words[MOST_WORDS], address;
    size_t offset = modules->libc_traits->find_dlopen_lock(words, read_state(modules, words, &address));
    return offset ? address + offset : 0;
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
    // Before glibc 2.34, a program without libpthread lacks pthread_mutex_trylock, but then it has no other
    // thread either.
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
    const struct libc_traits *libc = tracing->modules->libc_traits;
    uint64_t address = lock_of_dlopen(tracing->modules), lock[MOST_WORDS];
    do {
        if (!safe_point_may_wait(borrowing, "holding the dynamic loader's lock", error))
            return false;
        tracing_sleep(tracing, RETRY_US);
    } while (target_read(tracing->target, address, lock, libc->lock_size) &&
             libc->has_held_lock(lock, libc->lock_size));
    return true;
}
