#include "attach/watch/watch_helpers.h"

#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { RETRY_US = 5000 };

// The server of a watch that was killed holds the port for a moment longer.
static int listen_at(const struct addrinfo *address)
{
    enum { TIMEOUT_US = 2000000 };
    AUTO_CLOSE int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0)
        return -1;
    for (uint64_t deadline = monotonic_us() + TIMEOUT_US;
         bind(fd, address->ai_addr, address->ai_addrlen) != 0; sleep_us(RETRY_US)) {
        if (errno != EADDRINUSE || monotonic_us() > deadline)
            return -1;
    }
    return listen(fd, SOMAXCONN) == 0 ? take_fd(&fd) : -1;
}

// Port 0 asks the kernel for a free one.
static void say_address(int listener)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(listener, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    console_say(address.ss_family == AF_INET6 ? "listening on http://[%s]:%s/" : "listening on http://%s:%s/",
                host, port);
}

// A name such as localhost may have addresses of both families. Its IPv4 address is preferred, as for a bare
// port.
static bool open_listener(struct watch_helpers *helpers, struct error *error)
{
    const struct watch_options *options = &helpers->setup->options.watch;
    AUTO_FREE char *port = must_asprintf("%u", options->listen_port);
    struct addrinfo *addresses;
    int failure =
        getaddrinfo(options->listen_host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (failure)
        return fail(error, "cannot listen on %s: %s; give --listen an address of this machine",
                    options->listen_host, gai_strerror(failure));
    const struct addrinfo *chosen = addresses;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    helpers->listener = listen_at(chosen);
    failure = errno;
    freeaddrinfo(addresses);
    if (helpers->listener < 0)
        return fail(error, "cannot listen on port %s of %s: %s; give --listen another address", port,
                    options->listen_host, strerror(failure));
    say_address(helpers->listener);
    return true;
}

bool watch_helpers_init(struct watch_helpers *helpers, const struct setup *setup, struct error *error)
{
    *helpers = (struct watch_helpers){setup,
                                      {"keeps the folder within --keep", .control = -1},
                                      {"answers HTTP requests", .control = -1},
                                      .listener = -1};
    return !*setup->options.watch.listen_host ||
           (helper_find(SERVE_PROGRAM, helpers->server_path, error) && open_listener(helpers, error));
}

// A helper that keeps failing is started less and less often, and its end is logged once.
static void note_failure(struct lasting_helper *helper, const char *why)
{
    enum { FIRST_REST_US = 100000, MOST_DOUBLINGS = 9, HEALTHY_US = 120000000 };
    uint64_t now = monotonic_us();
    helper->pid = 0;
    close_fd_at(&helper->control);
    helper->failures = now - helper->started_us > HEALTHY_US ? 0 : helper->failures;
    if (!helper->failures)
        console_say("the helper that %s has stopped, and is started again: %s", helper->job, why);
    helper->next_start_us = now + ((uint64_t)FIRST_REST_US << MINIMUM(helper->failures, MOST_DOUBLINGS));
    helper->failures++;
}

// A helper gets the control socket, `extra` unless that is -1, and the folder without our lock on it.
static void start(struct watch_helpers *helpers, struct lasting_helper *helper, struct helper_command command,
                  int extra)
{
    struct error error;
    AUTO_CLOSE int its = -1;
    AUTO_CLOSE int folder = openat(helpers->setup->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    helper->started_us = monotonic_us();
    if (helper_make_sockets(&helper->control, &its, &error)) {
        const int fds[] = {its, extra < 0 ? folder : extra, folder};
        command.fds = fds;
        command.fd_count = extra < 0 ? 2 : 3;
        command.flags = POSIX_SPAWN_SETPGROUP;
        helper->pid = helper_spawn(&command, &error);
    }
    if (!helper->pid)
        note_failure(helper, error.text);
}

static bool is_due(const struct lasting_helper *helper)
{
    return !helper->pid && monotonic_us() >= helper->next_start_us;
}

void watch_helpers_tick(struct watch_helpers *helpers, const struct watch_health *health)
{
    if (is_due(&helpers->store)) {
        const char *reader = helpers->setup->helpers.reader;
        AUTO_FREE char *bytes = must_asprintf("%" PRIu64, helpers->setup->options.watch.keep_bytes);
        start(helpers, &helpers->store, (struct helper_command){reader, {reader, "store", bytes}}, -1);
    }
    if (helpers->listener >= 0 && !helpers->has_failed && is_due(&helpers->server)) {
        const char *path = helpers->server_path;
        start(helpers, &helpers->server, (struct helper_command){path, {path}}, helpers->listener);
        helpers->has_told = false;
    }
    if (helpers->server.pid && (!helpers->has_told || memcmp(health, &helpers->told, sizeof *health) != 0)) {
        helpers->told = *health;
        helpers->has_told =
            send(helpers->server.control, health, sizeof *health, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    }
}

void watch_helpers_note_exit(struct watch_helpers *helpers, pid_t pid, int status)
{
    struct lasting_helper *helper = pid == helpers->store.pid ? &helpers->store : &helpers->server;
    if (pid != helper->pid)
        return;
    if (helper == &helpers->server && status == W_EXITCODE(SERVE_EXIT_CANNOT_RUN, 0)) {
        helpers->has_failed = true;
        helper->pid = 0;
        return;
    }
    AUTO_FREE char *why = WIFSIGNALED(status)
                              ? must_asprintf("it got signal %d", WTERMSIG(status))
                              : must_asprintf("it exited with status %d", WEXITSTATUS(status));
    note_failure(helper, why);
}

// The folder is safe whenever the store is killed.
static void await_end(const struct lasting_helper *helper)
{
    enum { TIMEOUT_US = 30000000 };
    uint64_t deadline = monotonic_us() + TIMEOUT_US;
    for (; helper->pid && waitpid(helper->pid, NULL, WNOHANG) == 0; sleep_us(RETRY_US)) {
        signals_wake_child(helper->pid);
        if (monotonic_us() > deadline && kill(helper->pid, SIGKILL) != 0)
            return;
    }
}

void watch_helpers_deinit(struct watch_helpers *helpers)
{
    close_fd_at(&helpers->listener);
    close_fd_at(&helpers->server.control);
    close_fd_at(&helpers->store.control);
    await_end(&helpers->server);
    await_end(&helpers->store);
}
