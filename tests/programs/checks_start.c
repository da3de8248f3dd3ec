// Checks that it has inherited nothing of memattach, and then leaks as the cases do.
#include "target.h"

#include <fcntl.h>
#include <sys/stat.h>

FRAME void leak_before_main(void)
{
    keep(malloc(4321));
}

FRAME void leak_in_new_program(void)
{
    keep(malloc(123456));
}

__attribute__((constructor)) static void start(void)
{
    leak_before_main();
}

int main(void)
{
    static char shown[1 << 16];
    int fd = open("/proc/self/environ", O_RDONLY);
    ssize_t size = fd >= 0 ? read(fd, shown, sizeof shown) : 0;
    close(fd);
    CHECK(!getenv("LD_PRELOAD") && !getenv("MEMATTACH_JOIN"));
    CHECK(!memmem(shown, (size_t)size, "LD_PRELOAD=", 11) &&
          !memmem(shown, (size_t)size, "MEMATTACH_JOIN=", 15));
    // The library's pipe is close-on-exec.
    for (fd = 3; fd < 2048; fd++)
        CHECK(fcntl(fd, F_GETFD) != 0);
    begin();
    leak_in_new_program();
    return finish();
}
