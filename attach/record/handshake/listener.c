#include "attach/record/handshake/listener.h"

#include "attach/record/headroom.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#define NAME_FORMAT "memattach-%016" PRIx64
#define SECRET_FORMAT ":" NAME_FORMAT ":%016" PRIx64 ":"
#define PROOF_FORMAT "%016" PRIx64

enum { MAX_CONNECTIONS = 1024 };

void listener_deinit(struct listener *listener)
{
    vector_for_each(endpoint, &listener->endpoints)
        close(endpoint->fd);
    vector_for_each(connection, &listener->connections)
        close(*connection);
    vector_deinit(&listener->endpoints);
    vector_deinit(&listener->connections);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

// An ordinary user must first enter the user namespace that owns the network's, and there is no way back. So
// a child does that, which shares our descriptors.
static int socket_by_child(int network)
{
    AUTO_CLOSE int owner = ioctl(network, NS_GET_USERNS);
    AUTO_CLOSE int place = new_socket();
    int status = -1;
    pid_t child = (pid_t)syscall(SYS_clone, CLONE_FILES, 0, 0, 0, 0);
    if (child == 0) {
        int fd = setns(owner, CLONE_NEWUSER) == 0 && setns(network, CLONE_NEWNET) == 0 ? new_socket() : -1;
        syscall(SYS_exit, fd < 0 || dup3(fd, place, O_CLOEXEC) < 0 || close(fd) != 0);
    }
    if (child > 0)
        waitpid(child, &status, __WALL);
    errno = EPERM;
    return status == 0 ? take_fd(&place) : -1;
}

static int socket_in(int network, int own)
{
    if (network < 0 || same_file(network, own))
        return new_socket();
    if (setns(network, CLONE_NEWNET) != 0)
        return socket_by_child(network);
    int fd = new_socket();
    setns(own, CLONE_NEWNET);
    return fd;
}

// Returns our user id as a process in another user namespace sees it, or -1 if it has none there.
static long uid_seen_by(pid_t pid)
{
    AUTO_CLOSE int own = proc_open(getpid(), "ns/user", O_PATH);
    AUTO_CLOSE int theirs = proc_open(pid, "ns/user", O_PATH);
    AUTO_FREE char *map = theirs < 0 || same_file(own, theirs) ? NULL : proc_read(pid, "uid_map", NULL);
    if (!map)
        return geteuid();
    for (char *at = map; strspn(at, " \n") < strlen(at);) {
        unsigned long inside = strtoul(at, &at, 10), outside = strtoul(at, &at, 10),
                      count = strtoul(at, &at, 10);
        if (geteuid() - outside < count)
            return (long)(inside + (geteuid() - outside));
    }
    return -1;
}

static bool listen_beside(struct listener *listener, pid_t tid, struct error *error)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    struct stat network_status = {0};
    AUTO_CLOSE int own = proc_open(getpid(), "ns/net", O_RDONLY);
    AUTO_CLOSE int network = proc_open(tid, "ns/net", O_RDONLY);
    // A process that has just ended has no namespace. Ours stands in, and must be recognised next time.
    fstat(network >= 0 ? network : own, &network_status);
    vector_for_each(endpoint, &listener->endpoints) {
        if (endpoint->network == network_status.st_ino) {
            endpoint->user = endpoint->user ? tid : 0;
            return true;
        }
    }
    int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, NAME_FORMAT, listener->name);
    AUTO_CLOSE int fd = socket_in(network, own);
    // A child may send its request on a socket that its parent has connected, so each message names its
    // sender.
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, (struct sockaddr *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + length) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        return fail(error, "no unix socket can be opened in its network namespace: %s; run as root",
                    strerror(errno));
    bool is_own = network < 0 || same_file(network, own);
    vector_push(&listener->endpoints,
                (struct endpoint){take_fd(&fd), network_status.st_ino, is_own ? 0 : tid});
    return true;
}

bool listener_open_for(struct listener *listener, pid_t tid, uint32_t origin,
                       char address[HANDSHAKE_ADDRESS_SIZE], struct error *error)
{
    long uid = uid_seen_by(tid);
    AUTO_FREE char *owner =
        uid < 0 ? must_asprintf("=" PROOF_FORMAT, listener->proof) : must_asprintf("%ld", uid);
    *address = '\0';
    if (!listen_beside(listener, tid, error))
        return false;
    snprintf(address, HANDSHAKE_ADDRESS_SIZE, "%s" SECRET_FORMAT "%" PRIu32, owner, listener->name,
             listener->secret, origin);
    return true;
}

static bool is_in_network(pid_t tid, ino_t network)
{
    AUTO_FREE char *path = must_asprintf("/proc/%d/ns/net", tid);
    struct stat status;
    return stat(path, &status) == 0 && status.st_ino == network;
}

static bool is_deserted(const struct endpoint *endpoint)
{
    return endpoint->user && !is_in_network(endpoint->user, endpoint->network);
}

bool listener_has_deserted(const struct listener *listener)
{
    vector_for_each(endpoint, &listener->endpoints) {
        if (is_deserted(endpoint))
            return true;
    }
    return false;
}

static pid_t find_user(const thread_list *processes, ino_t network)
{
    AUTO_FREE thread_list threads = {0};
    vector_for_each(pid, processes) {
        proc_list_threads(*pid, &threads);
        vector_for_each(tid, &threads) {
            if (is_in_network(*tid, network))
                return *tid;
        }
    }
    return 0;
}

void listener_close_deserted(struct listener *listener, const thread_list *processes)
{
    for (size_t i = listener->endpoints.count; i-- > 0;) {
        struct endpoint *endpoint = &listener->endpoints.items[i];
        if (is_deserted(endpoint) && !(endpoint->user = find_user(processes, endpoint->network))) {
            close(endpoint->fd);
            vector_remove(&listener->endpoints, i);
        }
    }
}

void listener_send_turn(const struct listener *listener, const struct peer *peer, bool has_come)
{
    struct request_turn turn = {has_come, peer->request.kind == REQUEST_FORK};
    snprintf(turn.proof, sizeof turn.proof, PROOF_FORMAT, listener->proof);
    send(peer->socket, &turn, sizeof turn, MSG_DONTWAIT | MSG_NOSIGNAL);
}

// Accepts one connection from each endpoint. Returns false if there was none.
static bool accept_connections(struct listener *listener)
{
    const struct timeval timeout = {2, 0};
    bool accepted = false;
    vector_for_each(endpoint, &listener->endpoints) {
        int fd = headroom_allows_connection() ? accept4(endpoint->fd, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (fd < 0)
            continue;
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        vector_push(&listener->connections, fd);
        accepted = true;
        if (listener->connections.count > MAX_CONNECTIONS) {
            close(listener->connections.items[0]);
            vector_remove(&listener->connections, 0);
        }
    }
    return accepted;
}

static bool knows_secret(const struct listener *listener, struct peer *peer)
{
    struct library_request *request = &peer->request;
    char secret[HANDSHAKE_ADDRESS_SIZE];
    request->address[sizeof request->address - 1] = request->path[sizeof request->path - 1] = '\0';
    snprintf(secret, sizeof secret, SECRET_FORMAT, listener->name, listener->secret);
    if (!text_starts_with(request->address, secret))
        return false;
    peer->origin = (uint32_t)strtoul(request->address + strlen(secret), NULL, 10);
    return true;
}

static ssize_t receive_request(struct peer *peer)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred))];
    } space = {0};
    struct ucred sender = {0};
    struct iovec content = {&peer->request, sizeof peer->request};
    struct msghdr message = {
        .msg_iov = &content, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    ssize_t size = recvmsg(peer->socket, &message, MSG_DONTWAIT);
    if (space.header.cmsg_type == SCM_CREDENTIALS)
        memcpy(&sender, space.bytes + CMSG_LEN(0), sizeof sender);
    peer->pid = sender.pid;
    return size;
}

static bool read_request(struct listener *listener, struct peer *peer)
{
    for (size_t i = 0; i < listener->connections.count;) {
        peer->socket = listener->connections.items[i];
        ssize_t size = receive_request(peer);
        if (size < 0 && errno == EAGAIN) {
            i++;
            continue;
        }
        vector_remove(&listener->connections, i);
        if (size == sizeof peer->request && peer->pid && knows_secret(listener, peer))
            return true;
        close(peer->socket);
    }
    return false;
}

void listener_watch(const struct listener *listener, poll_list *watched)
{
    vector_for_each(endpoint, &listener->endpoints)
        vector_push(watched, (struct pollfd){endpoint->fd, POLLIN});
    vector_for_each(connection, &listener->connections)
        vector_push(watched, (struct pollfd){*connection, POLLIN});
}

bool listener_next_peer(struct listener *listener, struct peer *peer)
{
    for (int round = 0; !read_request(listener, peer); round++) {
        if (round == MAX_CONNECTIONS || !accept_connections(listener))
            return false;
    }
    return true;
}
