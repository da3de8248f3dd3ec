// usage: fork_burst COUNT
// Forks that many children at once. Each leaks and ends.
#include "target.h"

#include <sys/wait.h>

FRAME void leak_in_child(void)
{
    keep(malloc(777));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    begin();
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            leak_in_child();
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        CHECK(status == 0);
    return finish();
}
