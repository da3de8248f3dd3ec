// Forks 40 children while two threads allocate. Each child frees its copy of
// the parent's block, leaks, and exits. Totals are those of the parent.
// build: gcc -O2 -g -pthread
// expect: leak_before_fork 70000
// expect: leak_after_fork 40000
// expect: leak_in_child 0
// expect: clean_background 0
#include "target.h"
#include <pthread.h>
#include <sys/wait.h>

static _Atomic int stop;

FRAME void *leak_before_fork(void)
{
    return keep(malloc(70000));
}
FRAME void leak_after_fork(void)
{
    keep(malloc(1000));
}
FRAME void leak_in_child(void)
{
    keep(malloc(999));
}

FRAME void *clean_background(void *unused)
{
    while (!stop)
        free(keep(malloc(2000)));
    return unused;
}

int main(void)
{
    pthread_t threads[2];
    begin();
    void *inherited = leak_before_fork();
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&threads[i], NULL, clean_background, NULL) == 0);
    for (int i = 0; i < 40; i++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            alarm(5);
            free(inherited);
            for (int n = 0; n < 2000; n++)
                leak_in_child();
            exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        leak_after_fork();
    }
    stop = 1;
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return finish();
}
