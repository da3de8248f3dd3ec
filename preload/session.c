#include "preload/session.h"

#include "preload/follow.h"
#include "preload/gate.h"
#include "preload/interface.h"
#include "preload/loader.h"
#include "preload/system.h"
#include "preload/thread.h"

enum {
    HUGE_PAGE_SIZE = 2 << 20,
    SESSION_SIZE = ROUND_UP(sizeof(struct session), HUGE_PAGE_SIZE),
};

static struct session *current;

struct session *session_current(void)
{
    return current;
}

// The two caches are read all over on every allocation; huge pages spare them TLB misses.
static struct session *map_session(void)
{
    char *start = map_private(SESSION_SIZE + HUGE_PAGE_SIZE);
    if (!start)
        return NULL;
    size_t before = ROUND_UP((uintptr_t)start, HUGE_PAGE_SIZE) - (uintptr_t)start;
    if (before)
        unmap(start, before);
    unmap(start + before + SESSION_SIZE, HUGE_PAGE_SIZE - before);
    SYSCALL(madvise, start + before, SESSION_SIZE, MADV_HUGEPAGE);
    return (struct session *)(start + before);
}

int session_create(const struct session_settings *settings, int memory_fd, int write_fd, int read_fd)
{
    int result = gate_init();
    current = result == 0 ? map_session() : NULL;
    if (!current) {
        SYSCALL(close, write_fd);
        if (read_fd != write_fd)
            SYSCALL(close, read_fd);
        return result ? result : -ENOMEM;
    }
    current->settings = *settings;
    current->pid = (int32_t)SYSCALL(getpid);
    code_map_init(&current->code);
    result = channel_init(&current->channel, settings, memory_fd, write_fd, read_fd);
    if (result == 0)
        result = follow_watch_forks();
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
    gate_open(session->settings.id, session, &session->channel);
    return true;
}

int session_begin(bool alone)
{
    struct recorder *recorder = current ? thread_claim_recorder(current) : NULL;
    if (!recorder)
        return -ENOMEM;
    // Both under the lock, so that the loader hook sees every change that the scan did not.
    return (alone ? scan_and_open(recorder) : loader_with_lock(scan_and_open, recorder)) ? 0 : -ENOMEM;
}

void session_destroy(void)
{
    struct session *session = current;
    if (!session)
        return;
    gate_shut(&session->channel);
    current = NULL;
    library_interface.session_id = library_interface.wire_header = 0;
    for (uint32_t i = 0; i < MINIMUM(session->recorder_count, WIRE_MAX_STREAMS); i++)
        unmap(session->slots[i].recorder, sizeof(struct recorder));
    channel_deinit(&session->channel);
    unmap(session, SESSION_SIZE);
}
