// A small server with a leak, for ./quickstart: it never frees the sessions that time out.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

struct session {
    char *user;
    char history[4000];
};

static struct session *open_session(unsigned number)
{
    char user[32];
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        abort();
    snprintf(user, sizeof user, "user-%u", number);
    session->user = strdup(user);
    return session;
}

static void close_session(struct session *session)
{
    free(session->user);
    free(session);
}

static void serve_request(unsigned number)
{
    struct session *session = open_session(number);
    int timed_out = number % 4 == 0;
    if (timed_out)
        return; // NOLINT(clang-analyzer-unix.Malloc): the leak
    close_session(session);
}

int main(void)
{
    enum { REQUESTS = 300000 };
    // Under Yama, a program must allow a tracer that is not its ancestor.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    puts("serving");
    fflush(stdout);
    for (unsigned number = 0; number < REQUESTS; number++) {
        serve_request(number);
        usleep(100);
    }
    return 0;
}
