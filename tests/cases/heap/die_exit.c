// Leaks, prints "done", and ends at once by _exit without a second line.
// build: gcc -O2 -g
// expect: leak_last_moment 100000
#include "target.h"
#include <signal.h>

FRAME void leak_last_moment(void)
{
    keep(malloc(1000));
}

int main(void)
{
    begin();
    for (int i = 0; i < 100; i++)
        leak_last_moment();
    say("done\n");
    _exit(0);
}
