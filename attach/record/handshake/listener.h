// Listens on the unix sockets through which programs ask to be recorded, or make other requests of memattach.
#pragma once

#include "attach/process/target.h"
#include "share/protocol/library.h"

#include <poll.h>

struct endpoint {
    int fd;
    ino_t network; // abstract sockets belong to a network namespace
    pid_t user; // a thread that was in that namespace when we last looked; 0 if it is our own
};

struct listener {
    VECTOR(struct endpoint) endpoints;
    VECTOR(int) connections; // accepted, but no request has arrived yet
    uint64_t name, secret, proof; // random; the other fields start zeroed
};

// After this, programs that try to connect go on unrecorded at once.
void listener_deinit(struct listener *listener);

// Listens in the network namespace of this thread, and writes the address that it must use, or else "".
// `origin` is the number of its recording.
bool listener_open_for(struct listener *listener, pid_t tid, uint32_t origin,
                       char address[HANDSHAKE_ADDRESS_SIZE], struct error *error);

// A socket keeps its network namespace and the devices there alive. The first function returns true if some
// namespace has been left by the thread that it was opened for. The second then closes the sockets of those
// in which none of these processes has a thread.
bool listener_has_deserted(const struct listener *listener);
void listener_close_deserted(struct listener *listener, const thread_list *processes);

// A peer is a process that has sent a request. It waits for our answer until its socket is closed.
struct peer {
    int socket;
    pid_t pid;
    uint32_t origin; // the number of its own recording, or of its parent's
    struct library_request request;
};

// Never blocks. The library gives up if it hears nothing for most of a second, or a forked child for some
// seconds after its first turn.
void listener_send_turn(const struct listener *listener, const struct peer *peer, bool has_come);

typedef VECTOR(struct pollfd) poll_list;

// Adds the descriptors that become readable when a request arrives.
void listener_watch(const struct listener *listener, poll_list *watched);

// Takes the next request without blocking, so that a silent connection delays nothing. Returns false if no
// process that knows the secret is waiting.
bool listener_next_peer(struct listener *listener, struct peer *peer);
