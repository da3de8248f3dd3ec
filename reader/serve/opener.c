#include "reader/serve/opener.h"

#include "reader/serve/privileges.h"
#include "share/protocol/control.h"
#include "share/protocol/folder_files.h"
#include "share/util/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum request_kind { OPEN_FILE, OPEN_FOLDER, SUM_SIZES };

// Each request brings a socket for its reply, so that several processes can ask.
struct request {
    uint64_t kind, file_kind, serial, number;
};

struct reply {
    uint64_t failure, bytes;
};

static int requests = -1;
static pid_t opener;

struct size_sum {
    int folder;
    uint64_t bytes;
};

static void add_size(void *context, const struct folder_name *name)
{
    struct size_sum *sum = context;
    struct stat status;
    if (fstatat(sum->folder, name->text, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode))
        sum->bytes += (uint64_t)status.st_size;
}

static void answer(int folder, const struct request *request, int socket)
{
    struct size_sum sum = {folder};
    // The name is made here, so no request can name a file that is not ours.
    struct folder_name name =
        folder_name_of((enum folder_kind)request->file_kind, request->serial, request->number);
    AUTO_CLOSE int fd =
        request->kind == SUM_SIZES ? -1 : folder_open(folder, request->kind == OPEN_FILE ? &name : NULL);
    bool is_done = request->kind == SUM_SIZES ? folder_visit_names(folder, add_size, &sum) : fd >= 0;
    struct reply reply = {is_done ? 0 : (uint64_t)errno, sum.bytes};
    send_with_fds(socket, &reply, sizeof reply, &fd, fd >= 0);
}

static void serve_requests(int folder, int socket)
{
    int fds[IMAGE_FD_COUNT];
    for (struct request request; receive_with_fds(socket, &request, sizeof request, fds);) {
        answer(folder, &request, fds[0]);
        for (size_t i = 0; i < LENGTH(fds); i++)
            close_fd_at(&fds[i]);
    }
}

// Returns the descriptor that came with the reply, or -1. errno is 0 unless the request has failed.
static int ask(struct request request, uint64_t *bytes)
{
    int ends[2], fds[IMAGE_FD_COUNT];
    struct reply reply;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    bool is_sent = send_with_fds(requests, &request, sizeof request, &ends[1], 1);
    close(ends[1]);
    bool is_answered = is_sent && receive_with_fds(ends[0], &reply, sizeof reply, fds);
    close(ends[0]);
    *bytes = is_answered ? reply.bytes : 0;
    errno = is_answered ? (int)reply.failure : EPIPE;
    return is_answered ? fds[0] : -1;
}

static int open_through_opener(const struct folder_name *name)
{
    uint64_t unused;
    int fd = ask(name ? (struct request){OPEN_FILE, name->kind, name->serial, name->number}
                      : (struct request){OPEN_FOLDER},
                 &unused);
    errno = errno ?: EMFILE;
    return fd;
}

bool opener_folder_size(uint64_t *bytes)
{
    ask((struct request){SUM_SIZES}, bytes);
    return errno == 0;
}

bool opener_start(int folder, const int *unwanted, unsigned unwanted_count, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(error, "cannot start the server: %s; check ulimit -n", strerror(errno));
    opener = fork();
    if (opener == 0) {
        close(ends[0]);
        for (unsigned i = 0; i < unwanted_count; i++)
            close(unwanted[i]);
        if (privileges_keep_reading(error))
            serve_requests(folder, ends[1]);
        _exit(0);
    }
    int failure = errno;
    close(ends[1]);
    requests = ends[0];
    folder_open_elsewhere = open_through_opener;
    return opener > 0 || fail(error, "cannot start the server: %s; check ulimit -u", strerror(failure));
}

void opener_stop(void)
{
    close_fd_at(&requests);
    if (opener > 0)
        waitpid(opener, NULL, 0);
}

int opener_fd(void)
{
    return requests;
}
