// Allocates without pause. For each line, prints the longest time in microseconds for which it did
// not run since the line before, and leaks a block. With "idle", it only waits for lines. With
// "threads", it has eight more that wait.
#include "../cases/target.h"

#include <pthread.h>
#include <sys/epoll.h>

static pthread_mutex_t never_free = PTHREAD_MUTEX_INITIALIZER;

static void *wait_for_mutex(void *unused)
{
    pthread_mutex_lock(&never_free);
    return unused;
}

static void *wait_for_timers(void *unused)
{
    struct epoll_event event;
    for (int events = epoll_create1(0); epoll_wait(events, &event, 1, 100) == 0;)
        continue;
    return unused;
}

int main(int argc, char **argv)
{
    int is_idle = argc > 1 && strcmp(argv[1], "idle") == 0;
    pthread_t thread;
    pthread_mutex_lock(&never_free);
    for (int i = 0; argc > 1 && !is_idle && i < 8; i++)
        CHECK(pthread_create(&thread, NULL, i % 2 ? wait_for_mutex : wait_for_timers, NULL) == 0);
    say("ready\n");
    for (char byte;;) {
        int64_t longest = 0;
        for (int64_t last = now_ns(); !is_idle && !line_pending();) {
            for (int i = 0; i < 200; i++)
                free(keep(malloc(2000)));
            int64_t now = now_ns();
            longest = now - last > longest ? now - last : longest;
            last = now;
        }
        if (read(0, &byte, 1) != 1)
            return 0;
        keep(malloc(12345));
        dprintf(1, "%ld\n", (long)(longest / 1000));
    }
}
