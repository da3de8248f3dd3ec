// Each thread has one seccomp filter: the main thread's allows all, and the other's kills for writev.
// The argument is the timeout with which the other thread waits, in milliseconds.
#include "target.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static pthread_barrier_t meeting;
static int events, timeout_ms;

static void confine_this_thread(uint32_t for_writev)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, for_writev),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0);
}

static void *work(void *unused)
{
    confine_this_thread(SECCOMP_RET_KILL_PROCESS);
    pthread_barrier_wait(&meeting);
    CHECK(epoll_wait(events, &(struct epoll_event){0}, 1, timeout_ms) == 1);
    for (int i = 0; i < 100000; i++)
        free(keep(malloc(100)));
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t worker;
    CHECK(argc == 2);
    timeout_ms = atoi(argv[1]);
    events = epoll_create1(0);
    CHECK(pthread_barrier_init(&meeting, NULL, 2) == 0);
    CHECK(pthread_create(&worker, NULL, work, NULL) == 0);
    confine_this_thread(SECCOMP_RET_ALLOW);
    pthread_barrier_wait(&meeting);
    begin();
    CHECK(epoll_ctl(events, EPOLL_CTL_ADD, eventfd(1, 0), &(struct epoll_event){EPOLLIN}) == 0);
    CHECK(pthread_join(worker, NULL) == 0);
    return finish();
}
