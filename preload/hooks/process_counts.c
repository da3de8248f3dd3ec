#include "preload/hooks/process_counts.h"

#include "preload/events/session.h"

#include <string.h>

// Returns NULL if recording is off. This is sequentially consistent, because whoever frees the session stops
// the recording and then reads the count.
static struct session *hold_session(void)
{
    atomic_fetch_add(&recording.users_outside_hooks, 1);
    if (recording_is_inherited())
        return session_inherited();
    return atomic_load(&recording.session_id) ? recording.session : NULL;
}

static void let_go_of_session(void)
{
    atomic_fetch_sub(&recording.users_outside_hooks, 1);
}

bool session_view_init(struct session_view *view)
{
    const struct session *session = hold_session();
    if (session) {
        view->id = session->settings.id;
        view->pid = session->pid;
        view->follows_forks = session->settings.follow_forks;
        memcpy(view->address, session->settings.handshake_address, sizeof view->address);
        if (session->settings.asks_only_for_hooks)
            view->address[0] = '\0';
    }
    let_go_of_session();
    return session != NULL;
}

void process_count_add(uint64_t session_id, enum process_count count, int32_t change)
{
    const struct session *session = hold_session();
    if (session && session->settings.id == session_id)
        atomic_fetch_add(&session->channel.header->process_counts[count], (uint32_t)change);
    let_go_of_session();
}

void session_set_address(uint64_t session_id, const char address[HANDSHAKE_ADDRESS_SIZE])
{
    struct session *session = hold_session();
    if (session && session->settings.id == session_id)
        memcpy(session->settings.handshake_address, address, HANDSHAKE_ADDRESS_SIZE);
    let_go_of_session();
}
