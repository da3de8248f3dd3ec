// Until the first line, a child sends numbered real-time signals without pause. Each must arrive,
// in order. The program allocates meanwhile, or with WAITS sleeps in poll.
// build: gcc -O2 -g
// build: gcc -O2 -g -DWAITS
// expect: leak_after_flood 5150
#include "target.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { MOST_IN_FLIGHT = 64 };

static struct {
    _Atomic int sent, received, stop;
} * counts;

FRAME void leak_after_flood(void)
{
    keep(malloc(5150));
}

static void receive(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    CHECK(info->si_value.sival_int == counts->received);
    counts->received++;
}

static void flood(pid_t parent)
{
    while (!counts->stop && getppid() == parent) {
        if (counts->sent - counts->received < MOST_IN_FLIGHT &&
            sigqueue(parent, SIGRTMIN, (union sigval){counts->sent}) == 0)
            counts->sent++;
        if (counts->sent % 16 == 0 || counts->sent - counts->received >= MOST_IN_FLIGHT)
            usleep(20);
    }
    _exit(0);
}

int main(void)
{
    pid_t parent = getpid();
    counts = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(sigaction(SIGRTMIN,
                    &(struct sigaction){.sa_sigaction = receive, .sa_flags = SA_SIGINFO | SA_RESTART},
                    NULL) == 0);
    if (fork() == 0)
        flood(parent);
    while (counts->received == 0)
        sched_yield();
    say("ready\n");
    while (!line_pending()) {
#ifdef WAITS
        poll(&(struct pollfd){0, POLLIN, 0}, 1, -1);
#endif
        for (int i = 0; i < 100; i++)
            free(keep(malloc(200)));
    }
    wait_line();
    leak_after_flood();
    finish();
    counts->stop = 1;
    CHECK(wait(NULL) > 0 && counts->received == counts->sent && counts->sent > 0);
    return 0;
}
