// When the jumps are written, one thread is nearly always among the bytes that they overwrite, and
// another is in a signal handler that will return there.
// build: gcc -O2 -g -pthread
// expect: leak_after_patching 64
#include "target.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>

// An allocator of one block. The second instruction of each function reads through its second argument.
void *je_malloc(size_t size, const char *touched);
void je_free(void *block, const char *scanned, long unused, size_t size);
__asm__(".pushsection .text\n"
        ".type je_malloc, @function\n"
        "je_malloc: .cfi_startproc\n"
        "    nop\n"
        "    movb (%rsi), %al\n"
        "    lea je_malloc(%rip), %rax\n"
        "    add %rdi, %rax\n"
        "    ret\n"
        ".cfi_endproc\n"
        ".size je_malloc, . - je_malloc\n"
        ".type je_free, @function\n"
        "je_free: .cfi_startproc\n"
        "    nop\n"
        "    rep lodsb\n"
        "    xor %eax, %eax\n"
        "    ret\n"
        ".cfi_endproc\n"
        ".size je_free, . - je_free\n"
        ".popsection\n");

static char *page;
static _Atomic int is_lingering;
static sem_t in_handler, may_return;

FRAME void leak_after_patching(void)
{
    keep(je_malloc(64, ""));
}

static void wait_in_handler(int number)
{
    CHECK(number == SIGSEGV && signal(SIGSEGV, SIG_DFL) != SIG_ERR);
    CHECK(sem_post(&in_handler) == 0 && sem_wait(&may_return) == 0 && mprotect(page, 4096, PROT_READ) == 0);
}

static void *fault_once(void *unused)
{
    CHECK(je_malloc(1, page) == (char *)je_malloc + 1);
    return unused;
}

static void *linger_for_ever(void *unused)
{
    static char zeros[4 << 20];
    for (is_lingering = 1;;)
        je_free(NULL, zeros, 0, sizeof zeros);
    return unused;
}

int main(void)
{
    pthread_t faulting, lingering;
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(sem_init(&in_handler, 0, 0) == 0 && sem_init(&may_return, 0, 0) == 0 &&
          signal(SIGSEGV, wait_in_handler) != SIG_ERR);
    CHECK(pthread_create(&lingering, NULL, linger_for_ever, NULL) == 0);
    CHECK(pthread_create(&faulting, NULL, fault_once, NULL) == 0 && sem_wait(&in_handler) == 0);
    while (!is_lingering)
        sched_yield();
    begin();
    CHECK(sem_post(&may_return) == 0 && pthread_join(faulting, NULL) == 0);
    leak_after_patching();
    return finish();
}
