// Sends requests to memattach over its unix socket. Every wait has a timeout, and nothing here needs libc
// to be initialised.
#pragma once

#include "share/protocol/library.h"

#include <sys/socket.h>

// Asks whether the program that an exec is about to start can load the library. If so, gives the library's
// path and a descriptor of a copy, either of which may be missing, and returns a socket for request_finish.
// Otherwise returns -1.
long request_exec(const char *address, int program, const char *path, char library[LIBRARY_PATH_SIZE],
                  int *copy);

// Has memattach listen in the namespaces that this thread has entered since it connected `fd`. Returns true
// if that has changed the address.
bool request_move(long fd, char address[HANDSHAKE_ADDRESS_SIZE]);

// Has the known functions of the module at this address hooked. None of its code may have run yet.
// The caller holds patching_lock.
enum hook_occasion { HOOK_NEW_MODULE, HOOK_AGAIN };
void request_hooks(const char *address, uint64_t module, enum hook_occasion occasion);

// Waits while memattach scans the process for lost blocks.
void request_scan(const char *address);

// Returns a socket, or -1.
long request_connect(const char *address, enum request_kind kind);

// Connects, fills in the fields that all requests share, and sends the request. Returns the socket, or -1.
long request_send(const char *address, struct library_request *request);

// Waits for as long as memattach keeps saying that the turn will come.
bool request_await_turn(long fd, const char *address);
// Sets each of `fds` to a descriptor or -1, even on failure.
bool request_receive_with_fds(long fd, void *bytes, size_t size, int fds[2]);
// Receives a patch plan and maps its pages. Returns 0 or a negative errno.
int request_receive_plan(long fd);
// Reports the result, waits for memattach to hang up, and closes the socket.
void request_finish(long fd, int32_t result);
