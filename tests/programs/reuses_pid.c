// Starts four children that get the same pid, each right after the last. It needs a pid namespace of its own.
#include "target.h"

#include <fcntl.h>
#include <sys/wait.h>

FRAME void leak_in_child(size_t size)
{
    keep(malloc(size));
}

int main(void)
{
    for (int number = 1; number <= 4;) {
        int status, fd = open("/proc/sys/kernel/ns_last_pid", O_WRONLY);
        CHECK(write(fd, "4999", 4) == 4 && close(fd) == 0);
        pid_t child = fork();
        // One of memattach's threads may have taken the pid.
        if (child == 0 && getpid() == 5000)
            leak_in_child(1000 * (size_t)number);
        if (child == 0)
            _exit(0);
        CHECK(wait(&status) == child && status == 0);
        number += child == 5000;
    }
    return 0;
}
