// The main thread waits in one call until a child sees the first line. No wait may end early, and
// with in_write, which a second thread makes, no write may come back short.
// build: gcc -O2 -g -pthread -DWAIT=in_mutex
// build: gcc -O2 -g -pthread -DWAIT=in_timed_recv
// build: gcc -O2 -g -pthread -DWAIT=in_flock
// build: gcc -O2 -g -pthread -DWAIT=in_waitpid
// build: gcc -O2 -g -pthread -DWAIT=in_write
// expect: leak_after_other_wait 2727
#include "target.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

static char bytes[1 << 22];

FRAME void leak_after_other_wait(void)
{
    keep(malloc(2727));
}

// True in the child, once the line has come.
static int is_child_after_line(void)
{
    if (fork() != 0)
        return 0;
    begin();
    return 1;
}

void in_mutex(void)
{
    pthread_mutexattr_t shared;
    pthread_mutex_t *mutex = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_mutex_init(mutex, &shared) == 0 && pthread_mutex_lock(mutex) == 0);
    if (is_child_after_line())
        _exit(pthread_mutex_unlock(mutex));
    CHECK(pthread_mutex_lock(mutex) == 0);
}

void in_timed_recv(void)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3600, 0}, sizeof(struct timeval)) ==
          0);
    if (is_child_after_line())
        _exit(write(ends[1], "x", 1) != 1);
    CHECK(recv(ends[0], bytes, 1, 0) == 1);
}

void in_flock(void)
{
    int held = open("/proc/self/exe", O_RDONLY), wanted = open("/proc/self/exe", O_RDONLY);
    CHECK(flock(held, LOCK_EX) == 0);
    if (is_child_after_line())
        _exit(flock(held, LOCK_UN));
    CHECK(flock(wanted, LOCK_EX) == 0);
}

void in_waitpid(void)
{
    if (is_child_after_line())
        _exit(0);
    CHECK(wait(NULL) > 0);
}

static void *write_all(void *fd)
{
    CHECK(write(*(int *)fd, bytes, sizeof bytes) == sizeof bytes);
    return NULL;
}

void in_write(void)
{
    pthread_t writer;
    int ends[2];
    CHECK(pipe(ends) == 0 && pthread_create(&writer, NULL, write_all, &ends[1]) == 0);
    CHECK(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1) == 1);
    begin();
    for (size_t left = sizeof bytes; left > 0;)
        left -= (size_t)read(ends[0], bytes, left);
    CHECK(pthread_join(writer, NULL) == 0);
}

int main(void)
{
    WAIT();
    leak_after_other_wait();
    return finish();
}
