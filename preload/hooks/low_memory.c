#include "preload/hooks/low_memory.h"

#include "preload/base/limits.h"
#include "preload/base/pages.h"
#include "preload/events/thread.h"

static bool leave_and_free_session(struct recorder *recorder, enum wire_failure failure)
{
    struct channel *channel = recorder->stream.channel;
    if (failure) {
        atomic_store(&channel->header->wants_memory, true);
        channel_fail(channel, failure);
    }
    thread_leave(recorder);
    if (failure)
        session_free_if_due();
    return failure != WIRE_NO_FAILURE;
}

bool low_memory_leave_and_free(struct recorder *recorder, uint64_t size)
{
    return leave_and_free_session(recorder, limits_allocation_failure(session_size(recorder->session), size));
}

static bool make_room_to_lock(void)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    return recorder && leave_and_free_session(recorder, limits_lock_failure(session_size(recorder->session)));
}

static void unlock_ours(void)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (recorder) {
        session_unlock(recorder->session);
        thread_leave(recorder);
    }
    pages_unlock_permanent();
}

void hook_mlockall(struct call *call)
{
    int flags = (int)call->arguments[0];
    if (flags & MCL_FUTURE)
        pages_expect_locking();
    if (!(flags & MCL_CURRENT))
        return;
    session_free_if_due();
    if ((int)call_original(call) == 0 || (make_room_to_lock() && (int)call_original_again(call) == 0))
        unlock_ours();
}
