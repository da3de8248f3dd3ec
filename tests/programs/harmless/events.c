// Blocks until a descriptor is ready, a signal comes, or time has passed. The word "half" makes a
// wait for two completions start with one, and "submitting" makes io_uring_enter submit them itself.
#include "timeouts.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

enum { KERNEL_SIGSET_SIZE = 8, EPOLL_PWAIT2 = 441 };

static int ends[2], fd, requests;
static sigset_t only_usr2, mask_during_call;
static struct pollfd polled;
static fd_set selected;
static struct epoll_event event;
static aio_context_t aio;
static struct io_event completions[2];
static const volatile unsigned *completed;

static void prepare_masks(void)
{
    sigaddset(&only_usr2, SIGUSR2);
    mask_during_call = only_usr2;
    sigaddset(&mask_during_call, SIGHUP);
}

static void prepare_pipe(void)
{
    prepare_masks();
    CHECK(pipe(ends) == 0);
    polled = (struct pollfd){ends[0], POLLIN, 0};
    FD_SET(ends[0], &selected);
    fd = epoll_create1(0);
    CHECK(epoll_ctl(fd, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.u32 = 77}}) == 0);
}

static void write_to_pipe(void)
{
    CHECK(write(ends[1], "x", 1) == 1);
}

static long describe_readiness(long result)
{
    snprintf(details, sizeof details, "revents %x, selected %d, epoll data %u", polled.revents,
             FD_ISSET(ends[0], &selected), event.data.u32);
    return result;
}

static long in_poll(void)
{
    return CALL(poll, &polled, 1, timeout_ms);
}

static long in_ppoll(void)
{
    return CALL_AS(ppoll(&polled, 1, timeout(), &mask_during_call), SYS_ppoll, &polled, 1, timeout(),
                   &mask_during_call, KERNEL_SIGSET_SIZE);
}

static long in_select(void)
{
    struct timeval left = timeout_as_timeval();
    return CALL(select, ends[0] + 1, &selected, NULL, NULL, timeout_ms < 0 ? NULL : &left);
}

static long in_pselect(void)
{
    long mask[] = {(long)&mask_during_call, KERNEL_SIGSET_SIZE};
    return CALL_AS(pselect(ends[0] + 1, &selected, NULL, NULL, timeout(), &mask_during_call), SYS_pselect6,
                   ends[0] + 1, &selected, NULL, NULL, timeout(), mask);
}

static long in_epoll_wait(void)
{
    return CALL(epoll_wait, fd, &event, 1, timeout_ms);
}

static long in_epoll_pwait(void)
{
    return CALL_AS(epoll_pwait(fd, &event, 1, timeout_ms, &mask_during_call), SYS_epoll_pwait, fd, &event, 1,
                   timeout_ms, &mask_during_call, KERNEL_SIGSET_SIZE);
}

static long call_epoll_pwait2(const struct timespec *limit)
{
    long result = CALL_BY_NUMBER(EPOLL_PWAIT2, fd, &event, 1, limit, &mask_during_call, KERNEL_SIGSET_SIZE);
    if (result < 0 && errno == ENOSYS)
        unsupported("epoll_pwait2");
    return result;
}

static long in_epoll_pwait2(void)
{
    return with_constant_timeout(call_epoll_pwait2);
}

static void prepare_aio(void)
{
    prepare_pipe();
    if (syscall(SYS_io_setup, 2, &aio) != 0)
        unsupported("io_setup");
    static struct iocb readable = {.aio_lio_opcode = IOCB_CMD_POLL, .aio_buf = POLLIN, .aio_data = 1};
    static struct iocb writable = {.aio_lio_opcode = IOCB_CMD_POLL, .aio_buf = POLLOUT, .aio_data = 2};
    readable.aio_fildes = ends[0];
    writable.aio_fildes = ends[1];
    requests = 1 + has("half");
    if (syscall(SYS_io_submit, aio, requests, (struct iocb *[]){&readable, &writable}) != requests)
        unsupported("IOCB_CMD_POLL");
}

static long call_io_getevents(const struct timespec *limit)
{
    return CALL_BY_NUMBER(SYS_io_getevents, aio, requests, requests, completions, limit);
}

static long in_io_getevents(void)
{
    return with_constant_timeout(call_io_getevents);
}

static long describe_aio(long result)
{
    snprintf(details, sizeof details, "completed %d and %d", (int)completions[0].data,
             (int)completions[1].data);
    return result;
}

static void prepare_io_uring(void)
{
    prepare_pipe();
    struct io_uring_params ring = {0};
    fd = (int)syscall(SYS_io_uring_setup, 2, &ring);
    if (fd < 0 || !(ring.features & IORING_FEAT_EXT_ARG))
        unsupported("io_uring");
    int access = PROT_READ | PROT_WRITE;
    char *queues = mmap(NULL, 4096, access, MAP_SHARED, fd, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entries = mmap(NULL, 4096, access, MAP_SHARED, fd, IORING_OFF_SQES);
    CHECK(queues != MAP_FAILED && entries != MAP_FAILED);
    entries[0] = (struct io_uring_sqe){.opcode = IORING_OP_POLL_ADD, .fd = ends[0], .poll_events = POLLIN};
    entries[1] = (struct io_uring_sqe){.opcode = IORING_OP_NOP};
    requests = 1 + has("half");
    ((unsigned *)(queues + ring.sq_off.array))[1] = 1;
    *(unsigned *)(queues + ring.sq_off.tail) = requests;
    completed = (unsigned *)(queues + ring.cq_off.tail);
    if (!has("submitting"))
        CHECK(syscall(SYS_io_uring_enter, fd, requests, 0, 0, NULL, 0) == requests);
}

static long call_io_uring_enter(const struct timespec *limit)
{
    struct io_uring_getevents_arg extra = {.ts = (uintptr_t)limit};
    int flags = IORING_ENTER_GETEVENTS | (limit ? IORING_ENTER_EXT_ARG : 0);
    long result = CALL_BY_NUMBER(SYS_io_uring_enter, fd, has("submitting") ? requests : 0, requests, flags,
                                 limit ? &extra : NULL, limit ? sizeof extra : 0);
    CHECK(extra.ts == (uintptr_t)limit);
    snprintf(details, sizeof details, "%u completions", *completed);
    return result;
}

static long in_io_uring_enter(void)
{
    return with_constant_timeout(call_io_uring_enter);
}

static void prepare_eventfd(void)
{
    fd = eventfd(0, 0);
}

static void add_to_eventfd(void)
{
    CHECK(eventfd_write(fd, 5) == 0);
}

static void prepare_timerfd(void)
{
    fd = timerfd_create(CLOCK_MONOTONIC, 0);
}

static void fire_timerfd(void)
{
    CHECK(timerfd_settime(fd, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL) == 0);
}

static void prepare_signalfd(void)
{
    prepare_masks();
    fd = signalfd(-1, &only_usr2, 0);
}

static void send_usr2(void)
{
    CHECK(kill(getppid(), SIGUSR2) == 0);
}

static void prepare_inotify(void)
{
    ends[1] = open("watched", O_WRONLY | O_CREAT, 0600);
    fd = inotify_init();
    CHECK(inotify_add_watch(fd, "watched", IN_MODIFY) >= 0);
}

static long in_read(void)
{
    uint32_t record[64] = {0};
    long result = CALL(read, fd, record, sizeof record);
    snprintf(details, sizeof details, "it starts with %u, %u", record[0], record[1]);
    return result;
}

static long in_pause(void)
{
    return CALL_AS(pause(), SYS_pause, 0);
}

static long in_sigsuspend(void)
{
    return CALL_AS(sigsuspend(&mask_during_call), SYS_rt_sigsuspend, &mask_during_call, KERNEL_SIGSET_SIZE);
}

static long call_sigtimedwait(const struct timespec *limit)
{
    siginfo_t info;
    return CALL_AS(limit ? sigtimedwait(&only_usr2, &info, limit) : sigwaitinfo(&only_usr2, &info),
                   SYS_rt_sigtimedwait, &only_usr2, &info, limit, KERNEL_SIGSET_SIZE);
}

static long in_sigtimedwait(void)
{
    return with_constant_timeout(call_sigtimedwait);
}

static long call_nanosleep(const struct timespec *limit)
{
    return CALL(nanosleep, limit, NULL);
}

static long in_nanosleep(void)
{
    return with_constant_timeout(call_nanosleep);
}

// The call's number reaches the instruction in a register, as in every wrapper of glibc 2.41.
static long in_nanosleep_by_number(void)
{
    return CALL_BY_NUMBER(SYS_nanosleep, timeout(), NULL);
}

static long in_clock_nanosleep(void)
{
    struct timespec left = {0};
    long result = CALL(clock_nanosleep, CLOCK_MONOTONIC, 0, timeout(), &left);
    CHECK(result == 0 || left.tv_sec > 0);
    return result;
}

static long in_clock_nanosleep_until(void)
{
    return CALL(clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, deadline(CLOCK_MONOTONIC), NULL);
}

int main(int argc, char **argv)
{
    static const struct state states[] = {
        {"poll", prepare_pipe, in_poll, write_to_pipe, describe_readiness},
        {"ppoll", prepare_pipe, in_ppoll, write_to_pipe, describe_readiness},
        {"select", prepare_pipe, in_select, write_to_pipe, describe_readiness},
        {"pselect", prepare_pipe, in_pselect, write_to_pipe, describe_readiness},
        {"epoll_wait", prepare_pipe, in_epoll_wait, write_to_pipe, describe_readiness},
        {"epoll_pwait", prepare_pipe, in_epoll_pwait, write_to_pipe, describe_readiness},
        {"epoll_pwait2", prepare_pipe, in_epoll_pwait2, write_to_pipe, describe_readiness},
        {"io_getevents", prepare_aio, in_io_getevents, write_to_pipe, describe_aio},
        {"io_uring_enter", prepare_io_uring, in_io_uring_enter, write_to_pipe},
        {"eventfd", prepare_eventfd, in_read, add_to_eventfd},
        {"timerfd", prepare_timerfd, in_read, fire_timerfd},
        {"signalfd", prepare_signalfd, in_read, send_usr2},
        {"inotify", prepare_inotify, in_read, write_to_pipe},
        {"pause", NULL, in_pause},
        {"sigsuspend", prepare_masks, in_sigsuspend},
        {"sigtimedwait", prepare_masks, in_sigtimedwait, send_usr2},
        {"nanosleep", NULL, in_nanosleep},
        {"nanosleep_by_number", NULL, in_nanosleep_by_number},
        {"clock_nanosleep", NULL, in_clock_nanosleep},
        {"clock_nanosleep_until", NULL, in_clock_nanosleep_until},
    };
    CHECK(argc > 1);
    return enter_state(argv, states, COUNT(states));
}
