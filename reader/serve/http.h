// A read-only HTTP server on libmicrohttpd, with bounds on connections, time and CPU. It has no thread.
#pragma once

#include "share/util/error.h"
#include "share/util/memory.h"

#include <microhttpd.h>
#include <poll.h>

// One for each connection, since a connection's requests come in turn.
struct http_request {
    struct MHD_Connection *connection;
    int fd;
    const char *path;
    uint64_t since_us; // when the client's turn began, to send or to receive
    uint64_t began_us; // when the request had arrived, or else 0
    uint64_t retry_us; // 0 unless it waits for its answer
    void *kept; // a block of the handler's, which is freed when the request ends
    bool is_closing;
};

// Must call one of the http_answer functions, or http_wait.
typedef void http_handler(void *context, struct http_request *request);

struct http {
    struct MHD_Daemon *daemon;
    http_handler *handle;
    void *context;
    VECTOR(struct http_request *) requests;
    bool
        has_new_room; // at its limit, libmicrohttpd listens again only in the run after a connection has gone
    uint64_t paid_until_us; // when the CPU time used so far is within our share
};

// Takes over the listening socket. The structure must not be moved.
bool http_init(struct http *http, int listener, http_handler *handle, void *context, struct error *error);
void http_deinit(struct http *http);

// Returns what to wait for before the next http_run, and lowers `due_us` to the latest time for it.
struct pollfd http_prepare(const struct http *http, uint64_t *due_us);
void http_run(struct http *http);

// Returns NULL if the URL lacks the parameter, or has it empty.
const char *http_parameter(const struct http_request *request, const char *name);

// Returns a response that owns `body`. Any number of requests may share it.
struct MHD_Response *http_response_new(const char *type, char *body, size_t size);
// Does the same for the content of a file.
struct MHD_Response *http_response_of_file(const char *type, int fd, size_t size);
void http_response_free(struct MHD_Response **response);

void http_answer(struct http_request *request, struct MHD_Response *response);
void http_answer_error(struct http_request *request, unsigned status, const char *text);

// Has the handler called again at that time. If too many requests wait, this one is refused.
void http_wait(struct http *http, struct http_request *request, uint64_t until_us);
