#include "preload/events/session.h"

#include "preload/base/limits.h"
#include "preload/events/sampling.h"

enum {
    CACHES_AT = offsetof(struct session, code),
    CACHES_SIZE = ROUND_UP(sizeof(struct session) - CACHES_AT, MACHINE_HUGE_PAGE_SIZE),
    SESSION_SIZE = CACHES_AT + CACHES_SIZE,
};

struct session *current_session;

// Every recorded block reads scattered parts of the caches, so huge pages save TLB misses.
static struct session *map_session(bool wants_huge_pages)
{
    char *start = map_private(SESSION_SIZE + MACHINE_HUGE_PAGE_SIZE);
    if (!start)
        return NULL;
    size_t before = -((uintptr_t)start + CACHES_AT) % MACHINE_HUGE_PAGE_SIZE;
    if (before)
        unmap(start, before);
    unmap(start + before + SESSION_SIZE, MACHINE_HUGE_PAGE_SIZE - before);
    SYSCALL(madvise, start + before, SESSION_SIZE, wants_huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return (struct session *)(start + before);
}

// Returns false if another thread has already begun to free the session.
static bool cancel_freeing(void)
{
    enum freeing freeing = atomic_load(&recording.freeing);
    while (freeing != FREEING_UNDER_WAY &&
           !atomic_compare_exchange_weak(&recording.freeing, &freeing, FREEING_NOT_DUE))
        continue;
    return freeing != FREEING_UNDER_WAY;
}

int session_map(const struct session_settings *settings)
{
    // An earlier session may not have been released.
    int result =
        cancel_freeing() ? (int)SYSCALL(madvise, &recording, sizeof recording, MADV_WIPEONFORK) : -EBUSY;
    if (result != 0)
        return result;
    omits_limit_calls |= settings->omits_limit_calls;
    pages_detect_locking();
    current_session = map_session(settings->wants_huge_pages);
    if (!current_session)
        return -ENOMEM;
    current_session->settings = *settings;
    current_session->pid = (int32_t)SYSCALL(getpid);
    return 0;
}

void session_prepare(struct session *session)
{
    struct wire_header *header = session->channel.header;
    header->session_start = (uintptr_t)session;
    header->session_size = SESSION_SIZE;
    header->samples_start = sampling_table_address();
    header->samples_size = sampling_each_mapping(NULL);
    header->recorder_size = page_round_up(sizeof(struct recorder));
    code_map_init(&session->code);
    fingerprints_init(&session->fingerprints);
    sent_stacks_init(&session->sent);
    channel_close_pipe_if_crowded(&session->channel);
}

static uint64_t each_mapping(struct session *session, mapping_action *action)
{
    uint64_t size = sampling_each_mapping(action) + channel_each_mapping(&session->channel, action);
    for (uint32_t i = 0; i < session_recorder_count(session); i++)
        size += mapping_apply(action, session->slots[i].recorder, page_round_up(sizeof(struct recorder)));
    size += mapping_apply(action, session->registered, sizeof *session->registered);
    return size + mapping_apply(action, session, SESSION_SIZE);
}

uint64_t session_size(struct session *session)
{
    return each_mapping(session, NULL);
}

void session_unlock(struct session *session)
{
    each_mapping(session, pages_unlock);
    // Locking has populated the cache of sent stacks, which is the largest part and mostly unused.
    uintptr_t unused =
        page_round_up((uintptr_t)&session->sent.hashes[session->sent.set_mask + SENT_STACKS_WAYS]);
    if (!omits_limit_calls)
        SYSCALL(madvise, unused, (uintptr_t)session + SESSION_SIZE - unused, MADV_DONTNEED);
}

void session_free(void)
{
    struct session *session = current_session;
    if (!session)
        return;
    atomic_store(&after_unseen_fork, NULL);
    current_session = NULL;
    channel_close_pipe(&session->channel);
    sampling_deinit();
    each_mapping(session, unmap);
    // This comes last, because memattach waits for it before it removes the hooks.
    library_interface.wire_header = 0;
}

// The runtimes are not stopped, since this thread may be anywhere inside them. Their wrappers pass calls on.
void session_free_if_due(void)
{
    enum { TIMEOUT_MS = 200 };
    struct thread_state *self = thread_table_find();
    if (!recording_awaits_freeing() || (self && self->busy) || library_interface.is_unhooked)
        return;
    if (!atomic_compare_exchange_strong(&recording.freeing, &(enum freeing){FREEING_DUE},
                                        FREEING_UNDER_WAY)) {
        // Another thread is freeing the session, and this one may need the memory too.
        WAIT_WHILE(recording.freeing == FREEING_UNDER_WAY, TIMEOUT_MS);
        return;
    }
    if (self)
        thread_set_busy(self, THIS_FRAME() + BUSY_RECORDING);
    if (thread_await_others(TIMEOUT_MS))
        session_free();
    recording.freeing = FREEING_OVER;
    if (self)
        thread_set_busy(self, 0);
}

bool session_is_unused(void)
{
    // If `recording.pid` is 0, recording has never been on in this process.
    if (recording.users_outside_hooks ||
        (current_session && recording.pid && thread_table_has_busy(recording.pid, NULL)))
        return false;
    return cancel_freeing();
}
