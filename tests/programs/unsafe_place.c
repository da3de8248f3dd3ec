// usage: unsafe_place handler|alternate|interrupted|callback|coroutine|write|arena|loader [PROGRAM]
// Until the first line, it has no thread that may be borrowed, except in a handler that has interrupted a
// wait. With PROGRAM, it becomes that from within the handler.
#include "target.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <ucontext.h>

static char **next_program;

static void wait_in_handler(int number)
{
    (void)number;
    begin();
    if (*next_program)
        execv(*next_program, next_program);
}

static void interrupt_a_wait(int flags)
{
    static char stack[65536];
    sigset_t all, none;
    CHECK(sigfillset(&all) == 0 && sigemptyset(&none) == 0 && sigprocmask(SIG_BLOCK, &all, NULL) == 0);
    CHECK(sigaltstack(&(stack_t){stack, 0, sizeof stack}, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = wait_in_handler, .sa_flags = flags}, NULL) ==
          0);
    CHECK(raise(SIGUSR1) == 0 && sigsuspend(&none) == -1 && errno == EINTR);
}

static int wait_in_callback(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)module, (void)size, (void)unused;
    begin();
    return 1;
}

static void wait_in_coroutine(void)
{
    static char stack[65536];
    ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){stack, 0, sizeof stack};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, begin, 0);
    CHECK(swapcontext(&caller, &coroutine) == 0);
}

static char bytes[1 << 20];

// Returns the end to write to. It is read only after the first line.
static int read_slowly(const int ends[2])
{
    if (fork() == 0) {
        struct pollfd filled = {ends[0], POLLIN, 0};
        close(ends[1]);
        poll(&filled, 1, -1);
        begin();
        while (read(ends[0], bytes, sizeof bytes) > 0)
            continue;
        _exit(0);
    }
    return ends[1];
}

// Each part that is read wakes the writer, so nothing shows how much of its time is left.
static void write_with_timeout(void)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(setsockopt(ends[1], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){3600, 0}, sizeof(struct timeval)) ==
          0);
    CHECK(write(read_slowly(ends), bytes, sizeof bytes) == sizeof bytes);
}

static void *do_nothing(void *unused)
{
    return unused;
}

// malloc heeds that lock only once there has been a second thread.
static void wait_with_arena_locked(void)
{
    pthread_t thread;
    int ends[2];
    CHECK(pipe(ends) == 0);
    CHECK(pthread_create(&thread, NULL, do_nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(dup2(read_slowly(ends), STDERR_FILENO) == STDERR_FILENO);
    CHECK(write(STDERR_FILENO, bytes, (size_t)fcntl(STDERR_FILENO, F_GETPIPE_SZ)) > 0);
    malloc_stats();
}

static pthread_barrier_t meeting;

static int meet_twice(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)module, (void)size, (void)unused;
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    return 1;
}

static void *meet_inside_loader(void *unused)
{
    dl_iterate_phdr(meet_twice, NULL);
    return unused;
}

// Its own place is a good one, but a thread that has the loader's lock is waiting for it.
static void wait_while_awaited(void)
{
    pthread_t thread;
    CHECK(pthread_barrier_init(&meeting, NULL, 2) == 0);
    CHECK(pthread_create(&thread, NULL, meet_inside_loader, NULL) == 0);
    pthread_barrier_wait(&meeting);
    begin();
    pthread_barrier_wait(&meeting);
    CHECK(pthread_join(thread, NULL) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    next_program = argv + 2;
    signal(SIGUSR1, wait_in_handler);
    if (strcmp(argv[1], "handler") == 0)
        raise(SIGUSR1);
    else if (strcmp(argv[1], "alternate") == 0)
        interrupt_a_wait(SA_ONSTACK);
    else if (strcmp(argv[1], "interrupted") == 0)
        interrupt_a_wait(0);
    else if (strcmp(argv[1], "callback") == 0)
        dl_iterate_phdr(wait_in_callback, NULL);
    else if (strcmp(argv[1], "coroutine") == 0)
        wait_in_coroutine();
    else if (strcmp(argv[1], "arena") == 0)
        wait_with_arena_locked();
    else if (strcmp(argv[1], "loader") == 0)
        wait_while_awaited();
    else
        write_with_timeout();
    return finish();
}
