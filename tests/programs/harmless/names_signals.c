// Prints the number of each SIGTERM and real-time signal that it gets.
#include "target.h"

#include <signal.h>

int main(void)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGTERM);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        sigaddset(&awaited, number);
    CHECK(sigprocmask(SIG_BLOCK, &awaited, NULL) == 0);
    say("ready\n");
    for (int number; sigwait(&awaited, &number) == 0;)
        dprintf(1, "signal %d\n", number);
    return 1;
}
