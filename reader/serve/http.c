#include "reader/serve/http.h"

#include "share/util/text.h"
#include "share/util/units.h"

#include <time.h>

enum { MOST_CONNECTIONS = 64, MOST_WAITING = 16 };
// A client has this long to send a request, and again to take the answer. libmicrohttpd's own timeout starts
// afresh with each byte.
enum { CLIENT_TIME_US = 60000000 };
// Requests get one part in CPU_SHARE of a core, and may use a minute's share at once.
enum { CPU_SHARE = 20, CPU_ADVANCE_US = 60000000 };

static struct MHD_Response *with_headers(struct MHD_Response *response, const char *type)
{
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    return response;
}

struct MHD_Response *http_response_new(const char *type, char *body, size_t size)
{
    return with_headers(MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_FREE), type);
}

struct MHD_Response *http_response_of_file(const char *type, int fd, size_t size)
{
    return with_headers(MHD_create_response_from_fd(size, fd), type);
}

void http_response_free(struct MHD_Response **response)
{
    if (*response)
        MHD_destroy_response(*response);
    *response = NULL;
}

void http_answer(struct http_request *request, struct MHD_Response *response)
{
    MHD_queue_response(request->connection, MHD_HTTP_OK, response);
}

void http_answer_error(struct http_request *request, unsigned status, const char *text)
{
    char *body = must_asprintf("%s\n", text);
    struct MHD_Response *response = http_response_new("text/plain; charset=utf-8", body, strlen(body));
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    // Without this header, go tool pprof does not show the text.
    MHD_add_response_header(response, "X-Go-Pprof", "1");
    MHD_queue_response(request->connection, status, response);
    http_response_free(&response);
}

const char *http_parameter(const struct http_request *request, const char *name)
{
    const char *value = MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
    return value && *value ? value : NULL;
}

static void resume(struct http_request *request)
{
    if (request->retry_us)
        MHD_resume_connection(request->connection);
    request->retry_us = 0;
}

// libmicrohttpd frees the connection once it finds the socket shut.
static void hang_up(struct http_request *request)
{
    shutdown(request->fd, SHUT_RDWR);
    request->is_closing = true;
    resume(request);
}

static bool client_has_left(const struct http_request *request)
{
    return poll(&(struct pollfd){request->fd, POLLRDHUP}, 1, 0) > 0;
}

void http_wait(struct http *http, struct http_request *request, uint64_t until_us)
{
    size_t waiting = 0;
    vector_for_each(other, &http->requests)
        waiting += (*other)->retry_us != 0;
    if (waiting >= MOST_WAITING) {
        http_answer_error(request, MHD_HTTP_SERVICE_UNAVAILABLE,
                          "too many requests are waiting; try again later");
        return;
    }
    request->retry_us = until_us;
    MHD_suspend_connection(request->connection);
}

// Keeps a place free, so that idle and slow clients cannot lock a scraper out.
static void make_room(struct http *http)
{
    struct http_request *slowest = NULL;
    size_t open = 0;
    vector_for_each(request, &http->requests) {
        open += !(*request)->is_closing;
        if (!(*request)->is_closing && !(*request)->retry_us &&
            (!slowest || (*request)->since_us < slowest->since_us))
            slowest = *request;
    }
    if (slowest && open >= MOST_CONNECTIONS)
        hang_up(slowest);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **own,
                          enum MHD_ConnectionNotificationCode code)
{
    struct http *http = context;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        struct http_request *request = *own = must_calloc(1, sizeof *request);
        int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        *request = (struct http_request){connection, fd, .since_us = monotonic_us()};
        vector_push(&http->requests, request);
        make_room(http);
        return;
    }
    for (size_t i = 0; i < http->requests.count; i++) {
        if (http->requests.items[i] == *own)
            vector_remove(&http->requests, i);
    }
    free(*own);
    http->has_new_room = true;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **own)
{
    (void)version, (void)body;
    struct http *http = context;
    struct http_request *request =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (request->is_closing || *body_size)
        return MHD_NO;
    request->since_us = monotonic_us();
    // The first call comes before any body is read, and an answer to it closes the connection.
    if (!*own) {
        *own = request;
        request->path = path;
        request->began_us = request->since_us;
        if (!text_equal(method, MHD_HTTP_METHOD_GET) && !text_equal(method, MHD_HTTP_METHOD_HEAD))
            http_answer_error(request, MHD_HTTP_METHOD_NOT_ALLOWED,
                              "this server is read-only; use GET or HEAD");
    } else {
        http->handle(http->context, request);
    }
    return MHD_YES;
}

static void on_request_end(void *context, struct MHD_Connection *connection, void **own,
                           enum MHD_RequestTerminationCode code)
{
    (void)context, (void)code;
    struct http_request *request = *own;
    if (!request)
        return;
    free(request->kept);
    *request = (struct http_request){connection, request->fd, .since_us = monotonic_us(),
                                     .is_closing = request->is_closing};
}

bool http_init(struct http *http, int listener, http_handler *handle, void *context, struct error *error)
{
    *http = (struct http){.handle = handle, .context = context};
    http->daemon = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, http,
                                    MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT,
                                    MOST_CONNECTIONS, MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
                                    MHD_OPTION_NOTIFY_COMPLETED, on_request_end, NULL, MHD_OPTION_END);
    return http->daemon || fail(error, "cannot start the HTTP server; check ulimit -n");
}

void http_deinit(struct http *http)
{
    vector_for_each(request, &http->requests)
        hang_up(*request);
    if (http->daemon)
        MHD_stop_daemon(http->daemon);
    vector_deinit(&http->requests);
}

static bool is_over_share(const struct http *http)
{
    return http->paid_until_us > monotonic_us() + CPU_ADVANCE_US;
}

struct pollfd http_prepare(const struct http *http, uint64_t *due_us)
{
    MHD_UNSIGNED_LONG_LONG timeout_ms;
    if (is_over_share(http)) {
        *due_us = MINIMUM(*due_us, http->paid_until_us - CPU_ADVANCE_US);
        return (struct pollfd){-1};
    }
    if (http->has_new_room)
        *due_us = 0;
    if (MHD_get_timeout(http->daemon, &timeout_ms) == MHD_YES)
        *due_us = MINIMUM(*due_us, monotonic_us() + 1000 * timeout_ms);
    vector_for_each(request, &http->requests) {
        if ((*request)->retry_us)
            *due_us = MINIMUM(*due_us, (*request)->retry_us);
    }
    return (struct pollfd){MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, POLLIN};
}

static uint64_t cpu_time_us(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * 1000000 + (uint64_t)used.tv_nsec / 1000;
}

void http_run(struct http *http)
{
    if (is_over_share(http))
        return;
    uint64_t now_us = monotonic_us(), used_before_us = cpu_time_us();
    vector_for_each(item, &http->requests) {
        struct http_request *request = *item;
        if (request->retry_us ? client_has_left(request) : now_us > request->since_us + CLIENT_TIME_US)
            hang_up(request);
        if (request->retry_us <= now_us)
            resume(request);
    }
    http->has_new_room = false;
    MHD_run(http->daemon);
    http->paid_until_us = MAXIMUM(http->paid_until_us, now_us) + CPU_SHARE * (cpu_time_us() - used_before_us);
}
