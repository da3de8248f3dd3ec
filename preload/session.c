#include "preload/session.h"

#include "preload/follow.h"
#include "preload/gate.h"
#include "preload/hooks/pools.h"
#include "preload/hooks/sandboxing.h"
#include "preload/interface.h"
#include "preload/loader.h"
#include "preload/runtimes/runtimes.h"
#include "preload/sampling.h"
#include "preload/system.h"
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

int session_create(const struct session_settings *settings, int memory_fd, int write_fd, int read_fd)
{
    int result = gate_init();
    current = result == 0 ? map_session(!settings->sample_interval) : NULL;
    if (!current) {
        SYSCALL(close, write_fd);
        if (read_fd != write_fd)
            SYSCALL(close, read_fd);
        return result ? result : -ENOMEM;
    }
    current->settings = *settings;
    current->pid = (int32_t)SYSCALL(getpid);
    code_map_init(&current->code);
    fingerprints_init(&current->fingerprints);
    sent_stacks_init(&current->sent);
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

static bool scan_and_open(struct recorder *recorder)
{
    struct session *session = recorder->session;
    if (!loader_scan(recorder))
        return false;
    gate.pid = session->pid;
    gate.follows_forks = session->settings.follow_forks;
    gate.is_sampling = session->settings.sample_interval != 0;
    gate_open(session->settings.id, session, &session->channel);
    return true;
}

int session_begin(enum beginning beginning)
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
    pools_begin(recorder);
    // Both under the lock, so that the loader hook sees every change that the scan did not. Only an
    // attach finds other threads.
    if (!(beginning == BEGIN_ATTACHED ? loader_with_lock(scan_and_open, recorder) : scan_and_open(recorder)))
        return -ENOMEM;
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

void session_destroy(void)
{
    struct session *session = current;
    if (!session)
        return;
    gate_shut(&session->channel);
    runtimes_stop();
    sampling_deinit();
    current = NULL;
    library_interface.session_id = library_interface.wire_header = 0;
    for (uint32_t i = 0; i < MINIMUM(session->recorder_count, WIRE_MAX_STREAMS); i++)
        unmap(session->slots[i].recorder, sizeof(struct recorder));
    channel_deinit(&session->channel);
    unmap(session, SESSION_SIZE);
}
