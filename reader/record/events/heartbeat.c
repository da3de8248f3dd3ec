#include "reader/record/events/heartbeat.h"

#include "share/util/units.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    EVERY_US = 100000,
    // A step that has computed for this long will not end.
    LONGEST_STEP_S = 10,
    STACK_SIZE = 256 << 10,
};

static struct {
    pthread_mutex_t lock; // guards `header`
    struct wire_header *header;
    _Atomic bool is_suspended, is_asleep;
    _Atomic int pipe, waker;
    int wake; // an eventfd
    bool has_thread;
    // These describe the main thread.
    int stat;
    clockid_t clock;
} heart = {PTHREAD_MUTEX_INITIALIZER};

static bool reader_is_runnable(void)
{
    char text[128] = "";
    const char *name_end = pread(heart.stat, text, sizeof text - 1, 0) > 0 ? strrchr(text, ')') : NULL;
    return name_end && strncmp(name_end, ") R", 3) == 0;
}

// The timeout is for a program that loses the pipe just when the reader gets no turn.
static void await_need(void)
{
    enum { LONGEST_SLEEP_MS = 10000 };
    struct pollfd watched[] = {{heart.wake, POLLIN}, {heart.pipe, POLLIN}, {heart.waker, POLLIN}};
    eventfd_t count;
    pthread_mutex_lock(&heart.lock);
    heart.is_asleep =
        heart.wake >= 0 && watched[2].fd >= 0 && !(heart.header && atomic_load(&heart.header->pipe_lost));
    pthread_mutex_unlock(&heart.lock);
    if (heart.is_asleep && poll(watched, LENGTH(watched), LONGEST_SLEEP_MS) > 0 && watched[0].revents)
        eventfd_read(heart.wake, &count);
    heart.is_asleep = false;
}

static void *beat(void *unused)
{
    uint64_t last = 0;
    for (struct timespec step_began = {0}, now;; sleep_us(EVERY_US)) {
        await_need();
        clock_gettime(heart.clock, &now);
        pthread_mutex_lock(&heart.lock);
        uint64_t present = heart.header ? atomic_load(&heart.header->heartbeat) : 0;
        if (present != last)
            step_began = now;
        if (heart.header && !heart.is_suspended && now.tv_sec - step_began.tv_sec < LONGEST_STEP_S &&
            reader_is_runnable())
            present = atomic_fetch_add(&heart.header->heartbeat, 1) + 1;
        last = present;
        pthread_mutex_unlock(&heart.lock);
    }
    return unused;
}

// Without the thread, a slow reader only causes gaps.
static void start_thread(void)
{
    pthread_attr_t small;
    pthread_t thread;
    heart.stat = open("/proc/thread-self/stat", O_RDONLY | O_CLOEXEC);
    heart.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    pthread_getcpuclockid(pthread_self(), &heart.clock);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_SIZE);
    pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
    pthread_create(&thread, &small, beat, NULL);
    pthread_attr_destroy(&small);
    heart.has_thread = true;
}

// A robust mutex of libc's would keep the list's pointers in the shared memory, where the program could
// change them.
static void announce_death_in(_Atomic uint32_t *word)
{
    static struct robust_list_head head;
    static struct robust_list entry = {&head.list};
    head =
        (struct robust_list_head){{word ? &entry : &head.list}, (long)((uintptr_t)word - (uintptr_t)&entry)};
    syscall(SYS_set_robust_list, &head, sizeof head);
    if (word)
        atomic_store(word, (uint32_t)getpid());
}

void heartbeat_serve(struct wire_header *header, int pipe, int waker)
{
    announce_death_in(header ? &header->reader : NULL);
    pthread_mutex_lock(&heart.lock);
    heart.header = header;
    heart.pipe = pipe;
    heart.waker = waker;
    pthread_mutex_unlock(&heart.lock);
    if (header && !heart.has_thread)
        start_thread();
    else if (heart.has_thread)
        eventfd_write(heart.wake, 1);
}

void heartbeat_wake(void)
{
    if (heart.is_asleep)
        eventfd_write(heart.wake, 1);
}

void heartbeat_suspend(bool is_suspended)
{
    heart.is_suspended = is_suspended;
}
