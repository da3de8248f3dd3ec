// A task that never returns may have any word where its return address would be.
// build: gcc -O2 -g
// expect: leak_in_task 7000
#include "target.h"

#include <ucontext.h>

static uint64_t stack[8192] __attribute__((aligned(16)));
static ucontext_t scheduler, task;

FRAME void leak_in_task(uint64_t junk)
{
    *((volatile uint64_t *)__builtin_frame_address(0) + 1) = junk;
    keep(malloc(1000));
    setcontext(&scheduler);
}

int main(void)
{
    static const uint64_t words[] = {0xdeadbeefdeadbeef, 1UL << 63, 1UL << 62, 3UL << 62 | 4096,
                                     1UL << 56,          1,         -1UL};
    begin();
    for (volatile size_t i = 0; i < sizeof words / sizeof *words; i++) {
        CHECK(getcontext(&task) == 0);
        task.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
        makecontext(&task, (void (*)(void))leak_in_task, 1, words[i]);
        CHECK(swapcontext(&scheduler, &task) == 0);
    }
    return finish();
}
