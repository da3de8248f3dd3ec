#include "preload/session.h"

#include "preload/follow.h"
#include "preload/gate.h"
#include "preload/hooks/pools.h"
#include "preload/hooks/sandboxing.h"
#include "preload/interface.h"
#include "preload/limits.h"
#include "preload/loader.h"
#include "preload/pages.h"
#include "preload/runtimes/runtimes.h"
#include "preload/sampling.h"
#include "preload/thread.h"

enum {
    CACHES_AT = offsetof(struct session, code),
    CACHES_SIZE = ROUND_UP(sizeof(struct session) - CACHES_AT, MACHINE_HUGE_PAGE_SIZE),
    SESSION_SIZE = CACHES_AT + CACHES_SIZE,
};

static struct session *current;

struct session *session_current(void)
{
    return current;
}

// The caches are read all over for every recorded block; huge pages spare them TLB misses.
static struct session *map_session(bool records_every_block)
{
    char *start = map_private(SESSION_SIZE + MACHINE_HUGE_PAGE_SIZE);
    if (!start)
        return NULL;
    size_t before = -((uintptr_t)start + CACHES_AT) % MACHINE_HUGE_PAGE_SIZE;
    if (before)
        unmap(start, before);
    unmap(start + before + SESSION_SIZE, MACHINE_HUGE_PAGE_SIZE - before);
    SYSCALL(madvise, start + before, SESSION_SIZE, records_every_block ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return (struct session *)(start + before);
}

// False if it is too late for that.
static bool call_off_freeing(void)
{
    enum freeing freeing = atomic_load(&gate.freeing);
    while (freeing != FREEING_UNDER_WAY &&
           !atomic_compare_exchange_weak(&gate.freeing, &freeing, FREEING_NOT_DUE))
        continue;
    return freeing != FREEING_UNDER_WAY;
}

int session_create(const struct session_settings *settings, int memory_fd, int write_fd, int read_fd)
{
    // An earlier session may not have been released.
    int result = call_off_freeing() ? gate_init() : -EBUSY;
    if (result == 0) {
        limits_init(settings);
        pages_detect_locking();
        current = map_session(!settings->sample_interval);
    }
    if (result != 0 || !current) {
        SYSCALL(close, write_fd);
        if (read_fd != write_fd)
            SYSCALL(close, read_fd);
        return result ? result : -ENOMEM;
    }
    current->settings = *settings;
    current->pid = (int32_t)SYSCALL(getpid);
    result = channel_init(&current->channel, settings, memory_fd, write_fd, read_fd);
    if (result == 0)
        result = follow_status();
    if (result == 0)
        result = sampling_init(settings->sample_interval);
    if (result != 0) {
        session_destroy();
        return result;
    }
    library_interface.session_id = settings->id;
    library_interface.wire_header = (uintptr_t)current->channel.header;
    return 0;
}

int session_begin(void)
{
    // The program may have entered a sandbox since the jumps went in, or during an earlier session.
    if (current &&
        (!sandboxing_leaves_clock(current->channel.clock) || page_probe(THIS_FRAME()) != PAGE_READABLE))
        return -EPERM;
    struct thread_state *self = current ? thread_table_claim(current->pid) : NULL;
    struct recorder *recorder = self ? thread_claim_recorder(self, current) : NULL;
    if (!recorder)
        return -ENOMEM;
    // Only now has the shared memory its size.
    current->channel.header->session_start = (uintptr_t)current;
    current->channel.header->session_size = SESSION_SIZE;
    current->channel.header->recorder_size = ROUND_UP(sizeof(struct recorder), MACHINE_PAGE_SIZE);
    code_map_init(&current->code);
    fingerprints_init(&current->fingerprints);
    sent_stacks_init(&current->sent);
    channel_spare_descriptors(&current->channel);
    pools_begin(recorder);
    if (!loader_scan(recorder))
        return -ENOMEM;
    gate.pid = current->pid;
    gate.follows_forks = current->settings.follow_forks;
    gate.is_sampling = current->settings.sample_interval != 0;
    gate_open(current->settings.id, current, &current->channel);
    return 0;
}

void session_start_runtimes(enum beginning beginning)
{
    static const enum runtime_moment moments[] = {[BEGIN_ATTACHED] = FOUND_RUNNING,
                                                  [BEGIN_AT_START] = FOUND_BEFORE_START,
                                                  [BEGIN_IN_CHILD] = FOUND_FORKED};
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    runtimes_start(recorder, moments[beginning]);
    thread_leave(recorder);
}

static uint32_t recorder_count(const struct session *session)
{
    return MINIMUM(session->recorder_count, WIRE_MAX_STREAMS);
}

uint64_t session_size(const struct session *session)
{
    return SESSION_SIZE + sampling_size() + channel_size(&session->channel) +
           recorder_count(session) * ROUND_UP(sizeof(struct recorder), MACHINE_PAGE_SIZE);
}

void session_unlock(struct session *session)
{
    pages_unlock(session, SESSION_SIZE);
    sampling_unlock();
    channel_unlock(&session->channel);
    for (uint32_t i = 0; i < recorder_count(session); i++)
        pages_unlock(session->slots[i].recorder, sizeof(struct recorder));
    // Locking has filled the largest part, which is a cache and mostly unused.
    uintptr_t unused = ROUND_UP((uintptr_t)&session->sent.hashes[session->sent.set_mask + SENT_STACKS_WAYS],
                                MACHINE_PAGE_SIZE);
    if (limits_may_call())
        SYSCALL(madvise, unused, (uintptr_t)session + SESSION_SIZE - unused, MADV_DONTNEED);
}

static void free_memory(void)
{
    struct session *session = current;
    if (!session)
        return;
    current = NULL;
    sampling_deinit();
    for (uint32_t i = 0; i < recorder_count(session); i++)
        unmap(session->slots[i].recorder, sizeof(struct recorder));
    channel_deinit(&session->channel);
    unmap(session, SESSION_SIZE);
    // Last, since memattach waits for this before it removes the hooks.
    library_interface.wire_header = 0;
}

// The runtimes are left as they are, since this thread may be anywhere in them. They pass calls on.
void session_free_if_due(void)
{
    enum { PATIENCE_MS = 200 };
    struct thread_state *self = thread_table_find();
    if (!gate_awaits_freeing() || (self && self->busy) || library_interface.is_unhooked)
        return;
    if (!atomic_compare_exchange_strong(&gate.freeing, &(enum freeing){FREEING_DUE}, FREEING_UNDER_WAY)) {
        // This thread may need the memory too.
        for (int waited = 0; gate.freeing == FREEING_UNDER_WAY && waited < PATIENCE_MS; waited++)
            system_wait(NULL, 1);
        return;
    }
    if (self)
        thread_set_busy(self, THIS_FRAME() + BUSY_RECORDING);
    if (thread_await_others(PATIENCE_MS))
        free_memory();
    gate.freeing = FREEING_OVER;
    if (self)
        thread_set_busy(self, 0);
}

bool session_is_unused(void)
{
    // Without a pid, the gate has never been open in this process.
    if (gate.outside_users || (current && gate.pid && thread_table_has_busy(gate.pid, NULL)))
        return false;
    return call_off_freeing();
}

void session_destroy(void)
{
    atomic_store(&gate.session_id, 0);
    runtimes_stop();
    free_memory();
    library_interface.session_id = 0;
}
