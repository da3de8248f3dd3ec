// Allocates in makecontext coroutines whose stacks have a guard page on both
// sides, are unmapped afterwards, and are mapped again for the next round.
// build: gcc -O2 -g -Wl,-z,now -DSTACK=65536
// build: gcc -O2 -g -Wl,-z,now -DSTACK=4096
// expect: leak_in_coroutine 80000
// expect: coroutine_body 80000
// expect: leak_in_scheduler 4400
#include "target.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { COUNT = 8, PAGE = 4096 };
static ucontext_t scheduler, contexts[COUNT];

FRAME void leak_in_coroutine(void)
{
    keep(malloc(200));
}
FRAME void leak_in_scheduler(void)
{
    keep(malloc(10));
}

FRAME void coroutine_body(int self)
{
    for (int i = 0; i < 10; i++) {
        leak_in_coroutine();
        CHECK(swapcontext(&contexts[self], &scheduler) == 0);
    }
}

static void run_round(void)
{
    static char *maps[COUNT];
    for (int i = 0; i < COUNT; i++) {
        maps[i] = mmap(NULL, STACK + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(mprotect(maps[i] + PAGE, STACK, PROT_READ | PROT_WRITE) == 0);
        getcontext(&contexts[i]);
        contexts[i].uc_stack = (stack_t){.ss_sp = maps[i] + PAGE, .ss_size = STACK};
        contexts[i].uc_link = &scheduler;
        makecontext(&contexts[i], (void (*)(void))coroutine_body, 1, i);
    }
    for (int turn = 0; turn < 11 * COUNT; turn++) {
        CHECK(swapcontext(&scheduler, &contexts[turn % COUNT]) == 0);
        leak_in_scheduler();
    }
    for (int i = 0; i < COUNT; i++)
        munmap(maps[i], STACK + 2 * PAGE);
}

int main(void)
{
    begin();
    for (int round = 0; round < 5; round++)
        run_round();
    return finish();
}
