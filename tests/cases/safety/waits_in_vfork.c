// A second thread is in uninterruptible sleep, waiting for its vfork child, through the attach and
// the detach.
// build: gcc -O2 -g -pthread
// expect: leak_beside_sleeper 4646
#include "target.h"

#include <pthread.h>
#include <sys/wait.h>

static int release[2];
static _Atomic int child_runs, child_was_reaped;

FRAME void leak_beside_sleeper(void)
{
    keep(malloc(4646));
}

static int wait_for_release(void *unused)
{
    char byte;
    child_runs = 1;
    return read(release[0], &byte, 1) != 1 || unused;
}

static void *sleep_in_vfork(void *unused)
{
    _Alignas(16) static char stack[65536];
    int status;
    pid_t child = clone(wait_for_release, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    child_was_reaped = 1;
    return unused;
}

int main(void)
{
    pthread_t thread;
    CHECK(pipe(release) == 0 && pthread_create(&thread, NULL, sleep_in_vfork, NULL) == 0);
    while (!child_runs)
        sched_yield();
    begin();
    leak_beside_sleeper();
    finish();
    CHECK(write(release[1], "x", 1) == 1);
    // In an old glibc, such a clone overwrites the thread's id, which pthread_join needs.
    while (!child_was_reaped)
        sched_yield();
    return 0;
}
