// Until the first line, spins while errno holds a known value.
// Afterwards free must preserve errno.
// build: gcc -O2 -g
// expect: leak_after_errno 1717
#include "target.h"

FRAME void leak_after_errno(void)
{
    keep(malloc(1717));
}

int main(void)
{
    volatile int *error = &errno;
    say("ready\n");
    while (!line_pending()) {
        *error = 4321;
        for (int i = 0; i < 5000000; i++)
            CHECK(*error == 4321);
    }
    wait_line();
    for (int i = 0; i < 50000; i++) {
        void *block = keep(malloc(100));
        *error = 4321;
        free(block);
        CHECK(*error == 4321);
    }
    leak_after_errno();
    return finish();
}
