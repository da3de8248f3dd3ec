#include "preload/control/lifecycle.h"

#include "preload/control/loader.h"
#include "preload/control/runtimes.h"
#include "preload/events/sampling.h"
#include "preload/events/thread.h"
#include "preload/hooks/pools.h"
#include "preload/hooks/sandboxing.h"

int fork_handler_error;
void (*unseen_fork_handler)(void);

int lifecycle_create(const struct session_settings *settings, int memory_fd, int write_fd, int read_fd)
{
    int result = session_map(settings);
    if (result != 0) {
        SYSCALL(close, write_fd);
        if (read_fd != write_fd)
            SYSCALL(close, read_fd);
        return result;
    }
    struct channel *channel = &current_session->channel;
    result = channel_init(channel, settings, memory_fd, write_fd, read_fd);
    if (result == 0)
        result = fork_handler_error ? -fork_handler_error : sampling_init(settings->sample_interval);
    if (result != 0) {
        lifecycle_end();
        return result;
    }
    library_interface.session_id = settings->id;
    library_interface.wire_header = (uintptr_t)channel->header;
    return 0;
}

int lifecycle_begin(void)
{
    struct session *session = current_session;
    // The program may have entered a sandbox since it was hooked, or during an earlier session.
    if (session &&
        (!sandboxing_leaves_clock(session->channel.clock) || page_probe(THIS_FRAME()) != PAGE_READABLE))
        return -EPERM;
    struct thread_state *self = session ? thread_table_claim(session->pid) : NULL;
    struct recorder *recorder = self ? thread_claim_recorder(self, session) : NULL;
    if (!recorder)
        return -ENOMEM;
    session_prepare(session);
    pools_begin(recorder);
    loader_scan(recorder);
    recording.pid = session->pid;
    atomic_store(&after_unseen_fork, unseen_fork_handler);
    recording.follows_forks = session->settings.follow_forks;
    recording.is_sampling = session->settings.sample_interval != 0;
    recording.frees_itself = session->settings.frees_itself;
    recording.session = session;
    recording.header = session->channel.header;
    recording.clock = session->channel.clock;
    atomic_store_explicit(&recording.session_id, session->settings.id, memory_order_release);
    return 0;
}

void lifecycle_start_runtimes(enum runtime_phase phase)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    runtimes_start(recorder, phase);
    thread_leave(recorder);
}

void lifecycle_end(void)
{
    atomic_store(&recording.session_id, 0);
    atomic_store(&after_unseen_fork, NULL);
    runtimes_stop();
    session_free();
    library_interface.session_id = 0;
}
