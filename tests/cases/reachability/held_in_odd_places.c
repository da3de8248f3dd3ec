// Each block has one pointer, somewhere that a scan could overlook. Only one block is lost.
// build: gcc -O2 -g -pthread
// build: gcc -O2 -g -pthread -no-pie
// record: --find-leaks
// report: --cost=unreachable
// expect: hold 0
// expect: lose_one 4040
#include "scrub.h"
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>

enum { PAGE = 4096, MASK = 0x5a5a5a5a };

static void *volatile *volatile older, *volatile *volatile with_slack;
static char *volatile by_last_byte, *volatile of_no_size;
static __thread void *volatile thread_local_data;
static sem_t holding;

FRAME void *hold(size_t size)
{
    return keep(calloc(1, size));
}

FRAME void lose_one(void)
{
    keep(calloc(1, 4040));
}

static void *hold_in_mapping(size_t size, int flags, int advice)
{
    void *volatile *page =
        mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(page != MAP_FAILED && madvise((void *)page, size, advice) == 0);
    page[size / sizeof *page - 1] = hold(100);
    return (void *)page;
}

static void stay(void)
{
    sem_post(&holding);
    for (;;)
        pause();
}

static void *hold_in_thread(void *unused)
{
    pthread_key_t key;
    void *volatile local = hold(200);
    thread_local_data = hold(201);
    CHECK(pthread_key_create(&key, NULL) == 0 && pthread_setspecific(key, hold(202)) == 0);
    scrub();
    stay();
    return local ? unused : NULL;
}

// The pointers exist only masked, until they are in the two registers.
static void *hold_in_registers(void *unused)
{
    volatile uintptr_t first = (uintptr_t)hold(300) ^ MASK, second = (uintptr_t)hold(301) ^ MASK;
    static volatile int is_holding;
    scrub();
    __asm__ volatile("mov %1, %%r14; mov %2, %%r15; xor %3, %%r14; xor %3, %%r15\n"
                     "movq %%r15, %%xmm9; xor %%r15, %%r15; movl $1, %0\n"
                     "call sem_post@plt\n"
                     "1: mov $34, %%eax; syscall; jmp 1b"
                     : "=m"(is_holding)
                     : "m"(first), "m"(second), "i"(MASK), "D"(&holding)
                     : "r14", "r15", "memory");
    return unused;
}

static void on_signal(int number)
{
    (void)number;
    stay();
}

FRAME void hold_below_handler(void)
{
    void *volatile local = hold(400);
    scrub();
    raise(SIGUSR1);
    CHECK(local);
}

// The handler's stack pointer is above the frame that holds the block.
static void *run_handler_on_own_array(void *unused)
{
    char array[65536] = "";
    CHECK(sigaltstack(&(stack_t){.ss_sp = array, .ss_size = sizeof array}, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL) ==
          0);
    hold_below_handler();
    return keep(array) ? unused : NULL;
}

static void *hold_as_result(void *unused)
{
    (void)unused;
    return hold(500);
}

static void *hold_elsewhere(void *unused)
{
    int poller = epoll_create1(0), ends[2];
    CHECK(pipe(ends) == 0);
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {hold(600)}}) == 0);
    older[3] = hold(601);
    by_last_byte = (char *)hold(602) + 601;
    of_no_size = hold(0);
    with_slack = hold(1);
    CHECK(malloc_usable_size((void *)with_slack) >= 2 * sizeof *with_slack);
    *(void *volatile *)keep((void *)(with_slack + 1)) = hold(603);
    hold_in_mapping(PAGE, MAP_SHARED, MADV_NORMAL);
    hold_in_mapping(1 << 28, MAP_SHARED, MADV_NORMAL);
    hold_in_mapping(1UL << 33, MAP_PRIVATE, MADV_NORMAL);
    hold_in_mapping(PAGE, MAP_PRIVATE, MADV_DONTFORK);
    hold_in_mapping(PAGE, MAP_PRIVATE, MADV_WIPEONFORK);
    CHECK(mprotect(hold_in_mapping(PAGE, MAP_PRIVATE, MADV_NORMAL), PAGE, PROT_NONE) == 0);
    lose_one();
    return unused;
}

int main(void)
{
    void *(*const holders[])(void *) = {hold_in_thread, hold_in_registers, run_handler_on_own_array};
    pthread_t thread;
    older = keep(calloc(1, 64));
    sem_init(&holding, 0, 0);
    begin();
    for (size_t i = 0; i < sizeof holders / sizeof *holders; i++) {
        CHECK(pthread_create(&thread, NULL, holders[i], NULL) == 0);
        while (sem_wait(&holding) != 0)
            continue;
    }
    CHECK(pthread_create(&thread, NULL, hold_as_result, NULL) == 0);
    CHECK(pthread_create(&thread, NULL, hold_elsewhere, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return finish();
}
