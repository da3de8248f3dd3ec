// Gives trace ids to the program's threads, and follows their names.
//
// Every id multiplies the buckets, so a server that starts a thread for each request cannot have one for
// each. A thread with a new stream always gets its own, since streams are only as many as threads that live
// at once. So do the first few that take over a stream. The later ones share an id with the others of their
// name.
#pragma once

#include "reader/record/events/state.h"

// These take a WIRE_THREAD and a WIRE_THREAD_NAME that came in this stream.
void threads_start(struct events *events, struct event_stream *stream, uint64_t tid);
void threads_rename(struct events *events, struct event_stream *stream,
                    const struct wire_thread_name *record);

// Returns the id for a new thread that has no stream.
uint32_t threads_add(struct events *events, uint64_t tid);

// Marks a thread as active in this chunk. `thread` may be ID_NONE.
void threads_note_activity(struct events *events, uint32_t thread);

// Defines the threads that are new in this chunk, or have a new name.
void threads_end_chunk(struct events *events, buffer *out);
