// Sockets for the states, on loopback or with an abstract name.
#ifndef SOCKETS_H
#define SOCKETS_H
#include "state.h"

#include <netinet/in.h>
#include <sys/socket.h>

struct listener {
    int fd;
    struct sockaddr_storage address;
    socklen_t length;
};

// Of TCP if the word "tcp" is given. Small buffers make a send block soon.
static inline int stream_socket(void)
{
    int fd = socket(has("tcp") ? AF_INET : AF_UNIX, SOCK_STREAM, 0), size = 32 << 10;
    CHECK(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size) == 0);
    CHECK(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof size) == 0);
    return fd;
}

// Its queue has room for one connection.
static inline struct listener start_listening(void)
{
    struct listener listener = {.fd = stream_socket(), .length = sizeof listener.address};
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr unnamed = {.sa_family = AF_UNIX};
    if (has("tcp"))
        CHECK(bind(listener.fd, (struct sockaddr *)&loopback, sizeof loopback) == 0);
    else
        CHECK(bind(listener.fd, &unnamed, sizeof unnamed.sa_family) == 0);
    CHECK(listen(listener.fd, 0) == 0);
    CHECK(getsockname(listener.fd, (struct sockaddr *)&listener.address, &listener.length) == 0);
    return listener;
}

static inline int connect_to(const struct listener *listener)
{
    int fd = stream_socket();
    CHECK(connect(fd, (const struct sockaddr *)&listener->address, listener->length) == 0);
    return fd;
}

static inline void set_socket_timeout(int fd, int option)
{
    struct timeval timeout = timeout_as_timeval();
    CHECK(timeout_ms < 0 || setsockopt(fd, SOL_SOCKET, option, &timeout, sizeof timeout) == 0);
}
#endif
