// Puts a program into a named state, and reports how its call ended. A forked peer ends the call
// when a line arrives, so that the program itself needs no second thread.
//
// The first argument names the state. The others are words, in any order:
//   beside_idle, beside_busy  the call is made by a second thread
//   inline                    it is made by a syscall instruction, not by libc
//   timeout=MS                it has a timeout
//   expires                   nothing ends it but the timeout
//   interrupted               the line brings a handled signal instead
//   restarted                 the line first brings a signal that is handled with SA_RESTART
//   sigchld                   ignored SIGCHLDs keep arriving until the line
#ifndef STATE_H
#define STATE_H
#include "target.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define NS_PER_MS 1000000LL
// Some timeouts are counted in clock ticks.
#define EARLY_MS 20
// Far more than load adds, and less than a restart in the second half of a 4 s timeout does.
#define LATE_MS 1500

struct state {
    const char *name;
    void (*prepare)(void);
    long (*call)(void);
    void (*release)(void); // in the peer
    long (*conclude)(long result); // may add details, and gives the result to report
    void (*meanwhile)(void); // in the peer, again and again until the line
};

static struct {
    atomic_int thread, released, handled, has_all_threads;
    sem_t returned;
} * shared;

static char **words;
static char details[256];
static bool inline_calls, registers_changed;
static int timeout_ms = -1;
static atomic_bool reported;

static inline bool has(const char *word)
{
    for (char **each = words; *each; each++)
        if (strcmp(*each, word) == 0)
            return true;
    return false;
}

static inline void *shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static inline void unsupported(const char *what)
{
    dprintf(1, "unsupported: %s: %s\n", what, strerror(errno));
    _exit(0);
}

// Compilers rely on the kernel to keep the argument registers and the red zone, where this leaf
// function has its canary.
__attribute__((noinline, unused)) static long inline_syscall(long number, const long arguments[6])
{
    volatile long canary[8];
    for (int i = 0; i < 8; i++)
        canary[i] = ~i;
    register long rdi __asm__("rdi") = arguments[0], rsi __asm__("rsi") = arguments[1];
    register long rdx __asm__("rdx") = arguments[2], r10 __asm__("r10") = arguments[3];
    register long r8 __asm__("r8") = arguments[4], r9 __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(number), "+r"(rdi), "+r"(rsi), "+r"(rdx), "+r"(r10), "+r"(r8), "+r"(r9)
                     :
                     : "rcx", "r11", "memory");
    registers_changed |= rdi != arguments[0] || rsi != arguments[1] || rdx != arguments[2] ||
                         r10 != arguments[3] || r8 != arguments[4] || r9 != arguments[5];
    for (int i = 0; i < 8; i++)
        registers_changed |= canary[i] != ~i;
    return number;
}

static inline long with_errno(long result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

#define SIX_LONGS(a, b, c, d, e, f, ...) (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)
#define ARGUMENTS(...) SIX_LONGS(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
// Either libc's function, or the system call that does the same.
#define CALL_AS(through_libc, number, ...) \
    (inline_calls ? with_errno(inline_syscall(number, (long[]){ARGUMENTS(__VA_ARGS__)})) : (through_libc))
#define CALL(name, ...) CALL_AS(name(__VA_ARGS__), SYS_##name, __VA_ARGS__)
#define CALL_BY_NUMBER(number, ...) CALL_AS(syscall(number, ARGUMENTS(__VA_ARGS__)), number, __VA_ARGS__)

static inline struct timeval timeout_as_timeval(void)
{
    return (struct timeval){timeout_ms / 1000, timeout_ms % 1000 * 1000L};
}

static void note_signal(int number)
{
    (void)number;
    shared->handled++;
}

static void be_peer(const struct state *state)
{
    pid_t program = getppid();
    while (state->meanwhile && !line_pending())
        state->meanwhile();
    // pthread_create blocks all signals for a moment, and so passes one on to the new thread.
    for (; has("sigchld") && !line_pending(); usleep(200))
        CHECK(!shared->has_all_threads || kill(program, SIGCHLD) == 0);
    if (!has("expires")) {
        wait_line();
        shared->released = !has("restarted");
    }
    if (has("interrupted") || has("restarted")) {
        CHECK(syscall(SYS_tgkill, program, shared->thread, SIGUSR1) == 0);
        while (!shared->handled)
            usleep(1000);
        shared->released = true;
    }
    if (has("expires") || has("interrupted"))
        CHECK(sem_wait(&shared->returned) == 0);
    if (state->release)
        state->release();
    for (;;)
        pause();
}

static const char *how_it_ended(int64_t elapsed_ms)
{
    if (!has("expires"))
        return shared->released ? "when released" : "early";
    if (elapsed_ms < timeout_ms - EARLY_MS)
        return "early";
    return elapsed_ms > timeout_ms + LATE_MS ? "late" : "on time";
}

// The thread stays after its report, so that a memattach that is still at work can finish.
static void *call_and_report(void *argument)
{
    const struct state *state = argument;
    shared->thread = (int)syscall(SYS_gettid);
    int64_t start = now_ns();
    dprintf(1, "ready %d\n", shared->thread);
    errno = 0;
    long result = state->call();
    int error = errno;
    int64_t elapsed_ms = (now_ns() - start) / NS_PER_MS;
    const char *ending = how_it_ended(elapsed_ms);

    uint64_t mask = 0;
    CHECK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask) == 0);
    CHECK(sem_post(&shared->returned) == 0);
    dprintf(1, "returned %ld after %lld ms\n", result, (long long)elapsed_ms);
    errno = error;
    if (state->conclude)
        result = state->conclude(result);
    dprintf(1, "report: ended %s, result %ld, errno %d, registers %s, mask %llx, %d signals; %s\n", ending,
            result, errno, registers_changed ? "changed" : "kept", (unsigned long long)mask, shared->handled,
            details);
    reported = true;
    for (;;)
        pause();
}

// SIGUSR1 is handled and SIGUSR2 blocked, in every state.
static void prepare_signals(void)
{
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = has("restarted") ? SA_RESTART : 0};
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && sigprocmask(SIG_SETMASK, &blocked, NULL) == 0);
}

static int enter_state(char **argv, const struct state *states, size_t count)
{
    const struct state *state = NULL;
    for (size_t i = 0; i < count; i++)
        if (strcmp(states[i].name, argv[1]) == 0)
            state = &states[i];
    CHECK(state != NULL);
    words = argv + 1;
    for (char **word = words; *word; word++)
        if (strncmp(*word, "timeout=", 8) == 0)
            timeout_ms = atoi(*word + 8);
    inline_calls = has("inline");
    free(keep(malloc(1))); // a snapshot needs a heap
    shared = shared_memory(sizeof *shared);
    CHECK(sem_init(&shared->returned, 1, 0) == 0);
    prepare_signals();
    if (state->prepare)
        state->prepare();

    pid_t peer = fork();
    CHECK(peer >= 0);
    if (peer == 0)
        be_peer(state);
    if (has("beside_idle") || has("beside_busy")) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, call_and_report, (void *)state) == 0);
        shared->has_all_threads = true;
        for (bool busy = has("beside_busy"); busy && !reported;)
            ;
        CHECK(pthread_join(thread, NULL) == 0);
    } else {
        shared->has_all_threads = true;
        call_and_report((void *)state);
    }
    return 1;
}
#endif
