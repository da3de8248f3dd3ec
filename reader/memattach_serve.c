// memattach-serve: answers HTTP requests about the folder of a memattach watch, which starts it.
#include "reader/serve/endpoints.h"
#include "reader/serve/opener.h"
#include "reader/serve/privileges.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

// Recording comes first, for the processor and for memory.
static void give_way(void)
{
    enum { NICENESS = 5 };
    setpriority(PRIO_PROCESS, 0, MAXIMUM(getpriority(PRIO_PROCESS, 0), NICENESS));
    AUTO_CLOSE int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    write_fully(score, "1000", 4);
}

// Returns false once the watch has ended.
static bool receive_health(struct watch_health *health)
{
    struct watch_health next;
    ssize_t size;
    while ((size = recv(SERVE_CONTROL_FD, &next, sizeof next, MSG_DONTWAIT)) == sizeof next)
        *health = next;
    return size < 0 && errno == EAGAIN;
}

static int serve(struct endpoints *endpoints)
{
    while (receive_health(&endpoints->health)) {
        http_run(&endpoints->http);
        uint64_t due_us = endpoints_tend(endpoints);
        struct pollfd fds[] = {
            {opener_fd(), POLLIN}, {SERVE_CONTROL_FD, POLLIN}, http_prepare(&endpoints->http, &due_us)};
        uint64_t now_us = monotonic_us();
        poll(fds, LENGTH(fds), (int)((due_us - MINIMUM(due_us, now_us) + 999) / 1000));
        if (fds[0].revents)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int main(void)
{
    struct endpoints endpoints;
    struct error error;
    int status = SERVE_EXIT_CANNOT_RUN, is_listening = 0;
    program_invocation_short_name = "memattach";
    if (getsockopt(SERVE_LISTENER_FD, SOL_SOCKET, SO_ACCEPTCONN, &is_listening,
                   &(socklen_t){sizeof is_listening}) != 0 ||
        !is_listening) {
        say("%s is a helper; run memattach watch --listen", SERVE_PROGRAM);
        return status;
    }
    // Ctrl-C, and systemd's SIGTERM, reach the whole group. The watch ends its helpers itself.
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    allow_many_descriptors();
    give_way();
    if (opener_start(SERVE_FOLDER_FD, (const int[]){SERVE_CONTROL_FD, SERVE_LISTENER_FD}, 2, &error) &&
        privileges_drop_all(&error)) {
        if (endpoints_init(&endpoints, SERVE_LISTENER_FD, SERVE_FOLDER_FD, &error))
            status = serve(&endpoints);
        endpoints_deinit(&endpoints);
    }
    if (status == SERVE_EXIT_CANNOT_RUN)
        say("%s", error.text);
    opener_stop();
    return status;
}
