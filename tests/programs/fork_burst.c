// usage: fork_burst COUNT
// Forks that many children at once. Each leaks and ends, and says if it waited as long as the library may.
#include "target.h"

#include <sys/wait.h>

enum { LONG_WAIT_NS = 850000000 };

FRAME void leak_in_child(void)
{
    keep(malloc(777));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    begin();
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        int64_t start = now_ns();
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            if (now_ns() - start > LONG_WAIT_NS)
                say("waited long\n");
            leak_in_child();
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        CHECK(status == 0);
    return finish();
}
