#include "preload/hooks/descriptors.h"

#include "preload/events/session.h"

void hook_dup(struct call *call)
{
    if (!recording_is_on())
        return;
    // This is sequentially consistent, because whoever frees the session stops the recording and then reads
    // this count.
    atomic_fetch_add(&recording.users_outside_hooks, 1);
    if (atomic_load(&recording.session_id))
        channel_give_up_descriptor(&recording.session->channel, (int)call->arguments[1]);
    atomic_fetch_sub(&recording.users_outside_hooks, 1);
}
