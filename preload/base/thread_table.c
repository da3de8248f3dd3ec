#include "preload/base/thread_table.h"

#include "preload/base/pages.h"
#include "preload/base/recording.h"

#include <string.h>

// States after the first of a bucket come from chunks, which are mapped on demand and never unmapped.
enum { STATES_PER_CHUNK = 256, MAX_CHUNKS = 1024 };

struct thread_state thread_table[1 << THREAD_BUCKET_BITS];

static _Atomic(struct thread_state *) chunks[MAX_CHUNKS];
static _Atomic uint32_t chained_count;
// This lists every state that ever had a thread, so that a walk over them touches no other page.
static _Atomic(struct thread_state *) last_used;

struct thread_state *thread_table_search(void)
{
    struct thread_state *state = thread_table_first();
    while (state && !thread_state_is_own(state))
        state = atomic_load(&state->kept.next_in_bucket);
    return state;
}

static bool has_ended(const struct thread_state *state, int32_t pid)
{
    int32_t id = atomic_load(&state->kernel_id);
    return id > 0 && SYSCALL(tgkill, pid, id, 0) == -ESRCH;
}

// Fails if another thread has taken the state since `version` was read.
static bool take(struct thread_state *state, uint32_t version)
{
    enum { START = offsetof(struct thread_state, until_sample), END = offsetof(struct thread_state, kept) };
    if (version % 2 || !atomic_compare_exchange_strong(&state->kept.version, &version, version + 1))
        return false;
    atomic_store(&state->key, 0);
    memset((char *)state + START, 0, END - START);
    // This must match no session, and must differ from the 0 that means that recording is off.
    state->session_id = UINT64_MAX;
    state->id = state->kernel_id = libc_thread_id();
    if (version == 0) {
        state->kept.next_used = atomic_load(&last_used);
        while (!atomic_compare_exchange_weak(&last_used, &state->kept.next_used, state))
            continue;
    }
    atomic_store(&state->key, thread_key_of(platform_thread_pointer()));
    atomic_store(&state->kept.version, version + 2);
    return true;
}

// Two live threads never share a thread pointer, so a state with this thread's key can be taken over.
static bool take_from_same_stack(void)
{
    for (struct thread_state *state = thread_table_first(); state; state = state->kept.next_in_bucket) {
        uint32_t version = atomic_load(&state->kept.version);
        if (state->key == thread_key_of(platform_thread_pointer()) &&
            (thread_state_is_own(state) || take(state, version)))
            return true;
    }
    return false;
}

static bool take_vacant(int32_t pid)
{
    for (struct thread_state *state = thread_table_first(); state; state = state->kept.next_in_bucket) {
        uint32_t version = atomic_load(&state->kept.version);
        if ((version == 0 || has_ended(state, pid)) && take(state, version))
            return true;
    }
    return false;
}

static struct thread_state *new_state(void)
{
    uint32_t number = atomic_fetch_add(&chained_count, 1);
    if (number >= STATES_PER_CHUNK * MAX_CHUNKS)
        return NULL;
    _Atomic(struct thread_state *) *place = &chunks[number / STATES_PER_CHUNK];
    struct thread_state *chunk = atomic_load(place);
    if (!chunk) {
        struct thread_state *mapped = map_permanent(STATES_PER_CHUNK * sizeof *chunk);
        if (!mapped)
            return NULL;
        // The loser of this rare race leaks its mapping, which stays untouched.
        if (atomic_compare_exchange_strong(place, &chunk, mapped))
            chunk = mapped;
    }
    return chunk + number % STATES_PER_CHUNK;
}

static void append_new_state(void)
{
    struct thread_state *state = new_state(), *last = thread_table_first(), *next = NULL;
    if (!state || !take(state, 0))
        return;
    while (!atomic_compare_exchange_strong(&last->kept.next_in_bucket, &next, state)) {
        last = next;
        next = NULL;
    }
}

struct thread_state *thread_table_claim(int32_t pid)
{
    if (!take_from_same_stack() && !take_vacant(pid))
        append_new_state();
    // A signal handler may have claimed another state meanwhile. The one that is found first is used.
    return thread_table_find();
}

struct thread_state *thread_table_find_forked(void)
{
    for (struct thread_state *state = thread_table_first(); state; state = state->kept.next_in_bucket) {
        if (state->key == thread_key_of(platform_thread_pointer()) && state->fork != NOT_FORKING) {
            state->id = state->kernel_id = libc_thread_id();
            return state;
        }
    }
    return NULL;
}

bool thread_table_has_busy(int32_t pid, const struct thread_state *except)
{
    for (const struct thread_state *state = atomic_load(&last_used); state; state = state->kept.next_used) {
        if (state != except && state->busy && !has_ended(state, pid))
            return true;
    }
    return false;
}

struct thread_state *thread_self(void)
{
    struct thread_state *self = thread_table_find();
    if (!self && recording_is_on() && !(self = thread_table_claim(recording.pid)))
        recording_fail_from_outside(pages_failure());
    return self;
}

bool thread_await_others(int timeout_ms)
{
    // Hooks set `busy` without a barrier, so even the first check comes only after a wait.
    do
        system_wait(NULL, 1);
    while ((recording.users_outside_hooks || thread_table_has_busy(recording.pid, thread_table_find())) &&
           --timeout_ms > 0);
    return timeout_ms > 0;
}

int32_t thread_kernel_id(void)
{
    long id = SYSCALL(gettid);
    if (id > 0)
        return (int32_t)id;
    return libc_thread_id() ? libc_thread_id() : recording.pid;
}
