#include "preload/hooks/thread_names.h"

#include "preload/events/thread.h"

#include <string.h>

void thread_names_watch_prctl(struct call *call)
{
    struct thread_state *self = thread_table_find();
    // A thread that has no stream yet tells its name when it gets one.
    if (!self || self->session_id != atomic_load(&recording.session_id) || (int)call_original(call) != 0)
        return;
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    thread_mark_recording(recorder->thread);
    stream_announce_name(&recorder->stream);
    thread_leave(recorder);
}

void hook_thread_name(struct call *call)
{
    uintptr_t thread = call->arguments[0];
    const char *name = (const char *)call->arguments[1];
    if (!recording_is_on() || thread == platform_thread_descriptor() ||
        !range_is_readable(thread + libc.thread_id_at, sizeof(int32_t)))
        return;
    // The descriptor may be gone once the call has returned.
    uint64_t tid = u32_at(thread + libc.thread_id_at);
    struct recorder *recorder = (int)call_original(call) == 0 ? thread_enter(THIS_FRAME()) : NULL;
    if (!recorder)
        return;
    thread_mark_recording(recorder->thread);
    struct wire_thread_name *record = stream_reserve_definition(&recorder->stream, WIRE_WORDS(*record));
    if (record) {
        *record = (struct wire_thread_name){stream_stamp(&recorder->stream, WIRE_THREAD_NAME), tid};
        memcpy(record->name, name, strnlen(name, sizeof record->name - 1));
        stream_commit(&recorder->stream, WIRE_WORDS(*record));
    }
    thread_leave(recorder);
}
