// Enters a sandbox after "ready", and then works. Unless the work says otherwise, it needs no system call
// there but read, write and exit.
// usage: sandboxed WAY allow|kill|trap|deny CALL_NUMBER,... WORK [ARGUMENT...]
#include "target.h"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

// For the headers of old sysroots.
#ifndef SECCOMP_RET_KILL_PROCESS
#define SECCOMP_RET_KILL_PROCESS 0x80000000U
#endif
#ifndef SECCOMP_FILTER_FLAG_NEW_LISTENER
#define SECCOMP_FILTER_FLAG_NEW_LISTENER 8
#endif

enum { THREADS = 20, BUSY_THREADS = 3, ROUNDS = 300000, STACK_SIZE = 64 << 10 };

static struct sock_filter rules[256] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
static struct sock_fprog filter = {1, rules};
static const char *way;
static char **arguments;

static int is(const char *text, const char *other)
{
    return strcmp(text, other) == 0;
}

static void add_rule(struct sock_filter rule)
{
    rules[filter.len++] = rule;
}

static void build_filter(const char *policy, char *numbers)
{
    uint32_t listed = is(policy, "allow")  ? SECCOMP_RET_ALLOW
                      : is(policy, "trap") ? SECCOMP_RET_TRAP
                      : is(policy, "deny") ? SECCOMP_RET_ERRNO | EACCES
                                           : SECCOMP_RET_KILL_PROCESS;
    for (char *number; (number = strsep(&numbers, ","));) {
        add_rule((struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(number), 0, 1));
        add_rule((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, listed));
    }
    add_rule((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, is(policy, "allow") ? SECCOMP_RET_KILL_PROCESS
                                                                               : SECCOMP_RET_ALLOW));
}

// As libseccomp's trials, and then some that fail only after the kernel has read the filter.
static void fail_to_enter(void)
{
    struct sock_fprog dangling = {4, (struct sock_filter *)4096}, endless = {filter.len - 1, rules};
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL) == -1 && errno == EINVAL);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, NULL) == -1 &&
          errno == EFAULT);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &dangling) == -1 && errno == EFAULT);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 1 << 30, &filter) == -1 && errno == EINVAL);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &endless) == -1 && errno == EINVAL);
    // No thread with a filter can enter strict mode.
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == -1 && errno == EINVAL);
}

static void enter_in_vfork_child(void)
{
    int status;
    pid_t child = vfork();
    if (child == 0)
        // NOLINTNEXTLINE(clang-analyzer-unix.Vfork): spawning libraries do it
        _exit(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void enter_sandbox(void)
{
    if (is(way, "prctl"))
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    else if (is(way, "syscall-prctl"))
        CHECK(syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    else if (is(way, "seccomp"))
        CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) == 0);
    else if (is(way, "tsync"))
        CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
    else if (is(way, "listener"))
        CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter) > 0);
    else if (is(way, "strict-prctl"))
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    else if (is(way, "strict-seccomp"))
        CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 0, NULL) == 0);
    else if (is(way, "no-counter"))
        CHECK(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0);
    else if (is(way, "vfork"))
        enter_in_vfork_child();
    else
        fail_to_enter();
}

FRAME void leak_before(void)
{
    keep(malloc(1000));
}

FRAME void leak_inside(void)
{
    keep(malloc(100));
}

FRAME void descend(int depth)
{
    volatile char frame[4096];
    frame[0] = 0;
    if (depth)
        descend(depth - 1);
    else
        leak_inside();
    (void)frame[0];
}

// Fills the buffers many times over, and uses stack pages that the library has not seen.
FRAME void churn(void)
{
    descend(10);
    for (int i = 0; i < ROUNDS; i++)
        free(keep(malloc(32 + i % 100)));
}

static int go[2], gone[2], never[2];

static void *allocate_when_told(void *unused)
{
    char byte;
    CHECK(write(gone[1], "", 1) == 1 && read(go[0], &byte, 1) == 1);
    leak_inside();
    CHECK(write(gone[1], "", 1) == 1 && read(never[0], &byte, 1) == 1);
    return unused;
}

// More than one group of rings serves. They allocate one at a time, so that none waits for malloc's lock.
static void work_in_threads(void)
{
    char byte;
    CHECK(pipe(go) == 0 && pipe(gone) == 0 && pipe(never) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&(pthread_t){0}, NULL, allocate_when_told, NULL) == 0 &&
              read(gone[0], &byte, 1) == 1);
    enter_sandbox();
    for (int i = 0; i < THREADS; i++)
        CHECK(write(go[1], "", 1) == 1 && read(gone[0], &byte, 1) == 1);
    churn();
}

static _Atomic long rounds[BUSY_THREADS];

static void allocate_for_ever(int number)
{
    for (;; rounds[number]++)
        free(keep(malloc(32)));
}

// On a coroutine's stack, the library asks the kernel about pages for each allocation.
static void *become_coroutine(void *number)
{
    static char stacks[BUSY_THREADS][STACK_SIZE];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[(long)number], .ss_size = STACK_SIZE};
    makecontext(&context, (void (*)(void))allocate_for_ever, 1, (int)(long)number);
    setcontext(&context);
    return NULL;
}

static void await_rounds(void)
{
    for (int i = 0; i < BUSY_THREADS; i++) {
        for (long before = rounds[i]; rounds[i] < before + 100;)
            sched_yield();
    }
}

static void work_beside_busy_threads(void)
{
    for (long i = 0; i < BUSY_THREADS; i++)
        CHECK(pthread_create(&(pthread_t){0}, NULL, become_coroutine, (void *)i) == 0);
    await_rounds();
    enter_sandbox();
    await_rounds();
    leak_inside();
}

static void *allocate_once(void *unused)
{
    leak_inside();
    return unused;
}

static void work_in_passing_threads(void)
{
    enum { MORE_THAN_THERE_ARE_STREAMS = 17000 };
    for (int i = 0; i < MORE_THAN_THERE_ARE_STREAMS; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, allocate_once, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
}

static void work_in_child(void)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        churn();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void work(const char *kind)
{
    if (is(kind, "churn"))
        churn();
    else if (is(kind, "passing-threads"))
        work_in_passing_threads();
    else if (is(kind, "fork"))
        work_in_child();
    else if (is(kind, "dlopen"))
        CHECK(dlopen(arguments[0], RTLD_NOW));
    else
        CHECK(execv(arguments[0], arguments) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 5 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    way = argv[1];
    arguments = argv + 5;
    build_filter(argv[2], argv[3]);
    // One arena, with room enough.
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TOP_PAD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    free(keep(malloc(120 << 10)));
    free(keep(malloc(1)));
    begin();
    leak_before();
    if (is(argv[4], "threads")) {
        work_in_threads();
    } else if (is(argv[4], "busy-threads")) {
        work_beside_busy_threads();
    } else {
        enter_sandbox();
        work(argv[4]);
    }
    finish();
    if (is(way, "strict-prctl") || is(way, "strict-seccomp"))
        syscall(SYS_exit, 0);
    _exit(0);
}
