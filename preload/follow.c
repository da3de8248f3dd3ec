#include "preload/follow.h"

#include "preload/interface.h"
#include "preload/join.h"
#include "preload/omission.h"
#include "preload/system.h"
#include "preload/thread.h"

#include <string.h>

// What pthread_atfork calls. It has been in libc itself since 2.3.2, unlike pthread_atfork.
extern int register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                           void *module) __asm__("__register_atfork");

static int status;

// Noted beforehand, since the child finds the gate wiped.
static void before_fork(void)
{
    struct thread_state *self = thread_self();
    if (!self)
        return;
    bool is_wanted = gate_is_open() && gate.follows_forks;
    const char *forbidden = is_wanted ? sandbox_objection(TO_ASK | TO_RECORD) : NULL;
    self->fork = is_wanted && !forbidden ? FORKING_FOLLOWED : FORKING_UNFOLLOWED;
    if (forbidden)
        omission_enter_and_note(OMITS_CHILDREN, forbidden);
}

static void in_parent(void)
{
    struct thread_state *self = thread_table_find();
    if (self)
        self->fork = NOT_FORKING;
}

static void in_child(void)
{
    struct thread_state *self = thread_table_find_forked();
    struct session *session = session_current();
    bool follow = self && self->fork == FORKING_FOLLOWED;
    if (self)
        self->fork = NOT_FORKING;
    // Busy means that a signal handler forked, and may return into a hook that uses the session.
    if (!session || (self && self->busy) || library_interface.is_unhooked)
        return;
    char address[JOIN_ADDRESS_SIZE];
    memcpy(address, session->settings.join_address, sizeof address);
    session_destroy();
    if (follow)
        join_recording(address, JOIN_FORK);
}

void follow_init(void)
{
    status = -register_atfork(before_fork, in_parent, in_child, NULL);
}

int follow_status(void)
{
    return status;
}
