// Waits for the first line in one blocking call, which must neither fail with
// EINTR nor return early. With CALL=in_all, four threads wait in one call each.
// build: gcc -O2 -g -pthread -DCALL=in_read
// build: gcc -O2 -g -pthread -DCALL=in_nanosleep
// build: gcc -O2 -g -pthread -DCALL=in_select
// build: gcc -O2 -g -pthread -DCALL=in_epoll_wait
// build: gcc -O2 -g -pthread -DCALL=in_sigtimedwait
// build: gcc -O2 -g -pthread -DCALL=in_all
// expect: leak_after_wait 4242
#include "target.h"
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>

static const struct timespec nap = {0, 300000000};

FRAME void leak_after_wait(void)
{
    keep(malloc(4242));
}

void *in_read(void *unused)
{
    wait_line();
    return unused;
}

void *in_nanosleep(void *unused)
{
    while (!line_pending()) {
        int64_t start = now_ns();
        CHECK(nanosleep(&nap, NULL) == 0);
        CHECK(now_ns() - start >= nap.tv_nsec);
    }
    return unused;
}

void *in_select(void *unused)
{
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(0, &readable);
    CHECK(select(1, &readable, NULL, NULL, &(struct timeval){3600, 0}) == 1);
    return unused;
}

void *in_epoll_wait(void *unused)
{
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event) == 0);
    CHECK(epoll_wait(poller, &event, 1, -1) == 1);
    return unused;
}

void *in_sigtimedwait(void *unused)
{
    sigset_t never_sent;
    sigemptyset(&never_sent);
    sigaddset(&never_sent, SIGUSR2);
    while (!line_pending())
        CHECK(sigtimedwait(&never_sent, NULL, &nap) == -1 && errno == EAGAIN);
    return unused;
}

void *in_all(void *unused)
{
    void *(*calls[])(void *) = {in_nanosleep, in_select, in_epoll_wait, in_sigtimedwait};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, calls[i], NULL) == 0);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    return unused;
}

int main(void)
{
    void *(*call)(void *) = CALL;
    say("ready\n");
    call(NULL);
    if (call != in_read)
        wait_line();
    leak_after_wait();
    return finish();
}
