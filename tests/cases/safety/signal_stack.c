// Leaks in a handler that runs on a small alternate stack between guard pages. The stack goes on
// into the interrupted function.
// build: gcc -O2 -g -Wl,-z,now
// expect: leak_in_handler 9000
// expect: interrupted_function 9000
#include "target.h"

#include <signal.h>
#include <sys/mman.h>

enum { PAGE = 4096, STACK = 4 * PAGE };

FRAME void leak_in_handler(int number)
{
    keep(malloc(900 + (size_t)(number - SIGUSR1)));
}
FRAME void interrupted_function(void)
{
    CHECK(raise(SIGUSR1) == 0);
}

int main(void)
{
    char *pages = mmap(NULL, STACK + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    stack_t after;
    CHECK(mprotect(pages + PAGE, STACK, PROT_READ | PROT_WRITE) == 0 &&
          sigaltstack(&(stack_t){pages + PAGE, 0, STACK}, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = leak_in_handler, .sa_flags = SA_ONSTACK},
                    NULL) == 0);
    begin();
    CHECK(sigaltstack(NULL, &after) == 0 && after.ss_sp == pages + PAGE && after.ss_flags == 0);
    for (int i = 0; i < 10; i++)
        interrupted_function();
    return finish();
}
