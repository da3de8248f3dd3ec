#include "reader/record/events/waker.h"

#include "share/util/units.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STACK_SIZE = 256 << 10, RETRY_US = 100 };

static struct {
    int event;
    pthread_t thread;
    _Atomic uint32_t *futex; // NULL while there is no thread
    _Atomic bool must_stop;
} waker = {-1};

// A waking that is missed does no harm, since the library repeats it for as long as a ring is nearly full.
// The timeout is for a program that moves our wait to another futex.
static void *relay(void *unused)
{
    const struct timespec timeout = {10};
    while (!waker.must_stop) {
        if (syscall(SYS_futex, waker.futex, FUTEX_WAIT, atomic_load(waker.futex), &timeout) == 0)
            eventfd_write(waker.event, 1);
    }
    return unused;
}

int waker_start(struct wire_header *header)
{
    pthread_attr_t small;
    if (waker.event < 0 && (waker.event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return -1;
    waker.futex = &header->pipe_lost;
    waker.must_stop = false;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_SIZE);
    if (pthread_create(&waker.thread, &small, relay, NULL) != 0)
        waker.futex = NULL;
    pthread_attr_destroy(&small);
    return waker.futex ? waker.event : -1;
}

void waker_stop(void)
{
    waker.must_stop = true;
    for (; waker.futex && pthread_tryjoin_np(waker.thread, NULL) != 0; sleep_us(RETRY_US))
        syscall(SYS_futex, waker.futex, FUTEX_WAKE, INT32_MAX);
    waker.futex = NULL;
}
