// Takes one request of a program through its stages, without ever waiting. handshake_queue.h decides when.
#pragma once

#include "attach/record/handshake/answers.h"
#include "attach/record/recording_set.h"

enum stage {
    QUEUED,
    AWAITS_SESSION, // the library is setting up what we have offered
    AHEAD_OF_READER, // a forked child has gone on, and its reader is not spawned yet
    AWAITS_READER,
    AWAITS_EXEC, // the library is choosing how the next program loads it
    AWAITS_START, // a child without a recording is in its exec, and has no socket
    DONE,
};

struct handshake {
    enum stage stage;
    uint64_t since_us;
    struct peer peer;
    bool is_child; // of the peer's origin
    struct recording *recording; // only in the three stages of a session, during which it is not freed
    struct offer offer;
};

// Takes ownership of the peer's socket. The caller frees the handshake once it is DONE.
struct handshake *handshake_new(struct recording_set *set, const struct peer *peer);
// Makes it DONE, and lets the program go on.
void handshake_release(const struct recording_set *set, struct handshake *handshake);

// Tells whether it has been in its stage for longer than this.
bool handshake_is_overdue(const struct handshake *handshake, uint64_t timeout_us);

static inline bool handshake_wants_session(const struct handshake *handshake)
{
    return handshake->peer.request.kind == REQUEST_START || handshake->peer.request.kind == REQUEST_FORK;
}

static inline bool handshake_has_gone_on(const struct handshake *handshake)
{
    return handshake->recording && handshake->peer.socket < 0;
}

// These two are for the stage QUEUED. The first releases a peer that no longer waits.
bool handshake_is_still_waiting(struct recording_set *set, struct handshake *handshake);
void handshake_take_turn(struct recording_set *set, struct listener *listener, struct handshake *handshake);

// These are for the stages AHEAD_OF_READER and AWAITS_START.
void handshake_start_reader(struct recording_set *set, struct handshake *handshake);
void handshake_await_start(struct recording_set *set, struct handshake *handshake);

// In any other stage, takes what the library or the reader has sent.
void handshake_go_on(struct recording_set *set, struct handshake *handshake);
