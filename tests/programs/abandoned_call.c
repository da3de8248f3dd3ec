// A signal handler leaves realloc by longjmp, on a part of the stack that no earlier call has reached.
#include "target.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

enum { PAGE = 4096 };

static sigjmp_buf way_out;

static void leave(int number)
{
    siglongjmp(way_out, number);
}

FRAME static void fault_far_down(char *unreadable)
{
    char space[64 * PAGE];
    keep(space);
    keep(realloc(keep(unreadable + 16), 1));
}

FRAME static void leak_afterwards(void)
{
    keep(malloc(1234));
}

int main(void)
{
    signal(SIGSEGV, leave);
    begin();
    if (!sigsetjmp(way_out, 1))
        fault_far_down(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    leak_afterwards();
    return finish();
}
