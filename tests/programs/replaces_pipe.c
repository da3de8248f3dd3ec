// One thread allocates without pause. After a line, the other waits until that one is in fstat, as the
// tracking library is just before it writes, and then puts a file on the number of the library's pipe.
#include "target.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static atomic_int worker, is_over;

static void *allocate(void *unused)
{
    worker = (int)syscall(SYS_gettid);
    while (!is_over)
        free(keep(malloc(100)));
    return unused;
}

// The descriptor, or -1.
static int being_checked(void)
{
    char path[64], line[256] = "", *at;
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", worker);
    int fd = open(path, O_RDONLY);
    CHECK(read(fd, line, sizeof line - 1) > 0 && close(fd) == 0);
    return strtol(line, &at, 10) == SYS_fstat ? (int)strtol(at, NULL, 16) : -1;
}

int main(void)
{
    pthread_t thread;
    struct stat status;
    int file = memfd_create("own-file", 0), pipe;
    say("ready\n");
    wait_line();
    CHECK(pthread_create(&thread, NULL, allocate, NULL) == 0);
    // Twice, since the thread also stops on its way in.
    while (!worker || (pipe = being_checked()) < 0 || usleep(20000) != 0 || being_checked() != pipe)
        continue;
    CHECK(dup2(file, pipe) == pipe);
    is_over = 1;
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(fstat(file, &status) == 0 && status.st_size == 0);
    return finish();
}
