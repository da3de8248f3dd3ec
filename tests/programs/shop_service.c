// A service for the virtual machine. Its first argument says what it does:
//
//   leak LOG      leaks steadily for ever, but waits part of the way until LOG tells of its snapshot
//   healthy FILE  does the same work without the leak, and fills its cgroup with the page cache of FILE
//   idle MIB      holds that much; SIGHUP starts a worker, SIGUSR1 makes it grow for ever, and SIGUSR2 exit
//   rewrite MIB   holds that much; once it has a child, it writes to all of it, and takes as much again
#include "target.h"

#include <fcntl.h>
#include <signal.h>

enum { MIB = 1 << 20, SESSION_SIZE = 4000, SESSIONS_EACH_STEP = 40 };

struct session {
    struct session *older;
    char data[SESSION_SIZE];
};

struct shop {
    long served;
    struct session *sessions;
} shop;

static volatile sig_atomic_t last_signal;

static void note_signal(int number)
{
    last_signal = number;
}

FRAME void open_session(void)
{
    struct session *session = keep(malloc(sizeof *session)); // the leaking line
    memset(session->data, 1, sizeof session->data);
    session->older = shop.sessions;
    shop.sessions = session;
}

static void close_session(void)
{
    struct session *session = shop.sessions;
    shop.sessions = session->older;
    free(session);
}

static void serve(int closes_sessions)
{
    for (int i = 0; i < SESSIONS_EACH_STEP; i++, shop.served++) {
        open_session();
        if (closes_sessions)
            close_session();
    }
}

static int file_has(const char *path, const char *wanted)
{
    static char text[1 << 16];
    int fd = open(path, O_RDONLY);
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    return strstr(text, wanted) != NULL;
}

static void leak(const char *log)
{
    char line[64];
    snprintf(line, sizeof line, "memattach: %d (shop): ", getpid());
    for (;; usleep(100000)) {
        if (shop.served < 34 * MIB / SESSION_SIZE || file_has(log, line))
            serve(0);
    }
}

static void stay_healthy(const char *path)
{
    static char bytes[1 << 16];
    int fd = open(path, O_RDONLY);
    CHECK(fd >= 0);
    // The second read makes the pages active.
    for (off_t at = 0; pread(fd, bytes, sizeof bytes, at) > 0; at += (off_t)sizeof bytes)
        CHECK(pread(fd, bytes, sizeof bytes, at) > 0);
    dprintf(STDOUT_FILENO, "ready %d\n", getpid());
    for (;; usleep(100000))
        serve(1);
}

static void idle(void)
{
    for (;; usleep(100000)) {
        while (last_signal == SIGUSR1)
            serve(0);
        if (last_signal == SIGUSR2)
            exit(3);
        if (last_signal == SIGHUP) {
            last_signal = 0;
            CHECK(fork() >= 0);
        }
    }
}

// It writes about 16 MiB a second, since everything else is slow under emulation too.
static void rewrite(void)
{
    char children[64];
    snprintf(children, sizeof children, "/proc/self/task/%d/children", getpid());
    while (!file_has(children, " "))
        usleep(10000);
    int count = 0;
    for (struct session *session = shop.sessions; session; session = session->older) {
        memset(session->data, 2, sizeof session->data);
        open_session();
        if (++count % 20 == 0)
            usleep(10000);
    }
    say("done\n");
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    signal(SIGHUP, note_signal);
    signal(SIGUSR1, note_signal);
    signal(SIGUSR2, note_signal);
    if (strcmp(argv[1], "leak") == 0)
        leak(argv[2]);
    if (strcmp(argv[1], "healthy") == 0)
        stay_healthy(argv[2]);
    while (shop.served < atol(argv[2]) * MIB / SESSION_SIZE)
        serve(0);
    dprintf(STDOUT_FILENO, "ready %d\n", getpid());
    if (strcmp(argv[1], "rewrite") == 0)
        rewrite();
    idle();
}
