// Coroutines run on arrays in their threads' own stacks, above the frames that hold the blocks. A pointer in
// a dead frame of an ordinary thread holds nothing.
// build: gcc -O2 -g -pthread
// build: gcc -O2 -g -pthread -fno-omit-frame-pointer
// record: --find-leaks
// report: --cost=unreachable
// expect: hold 0
// expect: lose_one 4040
#include "scrub.h"
#include <pthread.h>
#include <semaphore.h>
#include <ucontext.h>

enum { STACK_SIZE = 65536 };

static sem_t holding;
static ucontext_t coroutine, suspended;

FRAME void *hold(size_t size)
{
    return keep(calloc(1, size));
}

FRAME __attribute__((used)) void stay(void)
{
    sem_post(&holding);
    for (;;)
        pause();
}

// The first marks the end of its stack as Boost.Context does, and the second has no unwind data.
void switch_with_first_frame(char *top), switch_without_data(char *top);
__asm__(
    ".pushsection .text\n"
    "switch_with_first_frame: .cfi_startproc; .cfi_undefined rip; mov %rdi, %rsp; call stay; .cfi_endproc\n"
    "switch_without_data: mov %rdi, %rsp; call stay\n"
    ".popsection");

static void switch_by_libc(char *top)
{
    CHECK(getcontext(&coroutine) == 0);
    coroutine.uc_stack = (stack_t){.ss_sp = top - STACK_SIZE, .ss_size = STACK_SIZE};
    makecontext(&coroutine, stay, 0);
    swapcontext(&suspended, &coroutine);
}

FRAME void hold_and_switch(void (*switch_to)(char *), char *top)
{
    void *volatile local = hold(400);
    scrub();
    switch_to(top);
    CHECK(local);
}

static void *run_on_own_array(void *switch_to)
{
    _Alignas(16) char array[STACK_SIZE] = "";
    hold_and_switch(switch_to, array + sizeof array);
    return keep(array) ? NULL : switch_to;
}

FRAME void lose_one(void)
{
    void *volatile far_down[8192];
    far_down[0] = calloc(1, 4040);
    CHECK(far_down[0]);
}

static void *lose_and_stay(void *unused)
{
    lose_one();
    scrub();
    stay();
    return unused;
}

static void start(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0);
    while (sem_wait(&holding) != 0)
        continue;
}

int main(void)
{
    sem_init(&holding, 0, 0);
    begin();
    start(run_on_own_array, switch_with_first_frame);
    start(run_on_own_array, switch_without_data);
    start(run_on_own_array, switch_by_libc);
    start(lose_and_stay, NULL);
    return finish();
}
