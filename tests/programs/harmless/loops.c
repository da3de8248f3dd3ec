// Repeats one step until it is released. The result is the number of steps that went wrong.
#include "state.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/time.h>

enum { LARGE = 4 << 20, SHORT_TIMEOUT_MS = 5, HOUR_MS = 3600000 };

static unsigned char block[LARGE];
static int fd, ends[2];
static volatile long wrong_in_handler;

static long repeat(bool (*step)(void))
{
    long wrong = 0;
    while (!shared->released)
        wrong += !step();
    return wrong;
}

static bool fill_by_getrandom(void)
{
    return CALL(getrandom, block, LARGE, 0) == LARGE;
}

static long in_getrandom(void)
{
    return repeat(fill_by_getrandom);
}

static void open_device(void)
{
    fd = open(has("zero") ? "/dev/zero" : "/dev/urandom", O_RDONLY);
}

static bool fill_by_read(void)
{
    return CALL(read, fd, block, LARGE) == LARGE;
}

static long in_reads(void)
{
    return repeat(fill_by_read);
}

static void prepare_pipe(void)
{
    CHECK(pipe(ends) == 0);
    for (size_t i = 0; i < LARGE; i++)
        block[i] = i + i / 251;
}

static bool write_block(void)
{
    return CALL(write, ends[1], block, LARGE) == LARGE;
}

static long in_writes(void)
{
    return repeat(write_block);
}

static void drain_some(void)
{
    static unsigned char bytes[1 << 16];
    static size_t offset;
    ssize_t count = read(ends[0], bytes, LARGE - offset < sizeof bytes ? LARGE - offset : sizeof bytes);
    CHECK(count > 0 && memcmp(bytes, block + offset, count) == 0);
    offset = (offset + count) % LARGE;
}

static void drain_forever(void)
{
    for (;;)
        drain_some();
}

static bool replace_a_block(void)
{
    static unsigned char *blocks[256];
    static unsigned seed = 1;
    size_t slot = rand_r(&seed) % COUNT(blocks), size = 1 + slot * 16;
    bool intact = !blocks[slot] || (blocks[slot][0] == slot && blocks[slot][size - 1] == slot);
    free(blocks[slot]);
    blocks[slot] = memset(keep(malloc(size)), (int)slot, size);
    return intact;
}

static long in_malloc(void)
{
    return repeat(replace_a_block);
}

static void prepare_event_loop(void)
{
    CHECK(pipe(ends) == 0);
    fd = epoll_create1(0);
    CHECK(epoll_ctl(fd, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.events = EPOLLIN}) == 0);
}

static bool wait_for_timer(void)
{
    struct epoll_event event;
    int64_t start = now_ns();
    return CALL(epoll_wait, fd, &event, 1, SHORT_TIMEOUT_MS) == 0 &&
           now_ns() - start >= SHORT_TIMEOUT_MS * NS_PER_MS;
}

static long in_timer_loop(void)
{
    return repeat(wait_for_timer);
}

static bool serve_request(void)
{
    struct epoll_event event;
    return CALL(epoll_wait, fd, &event, 1, HOUR_MS) == 1 && read(ends[0], block, LARGE) > 0;
}

static long in_request_loop(void)
{
    return repeat(serve_request);
}

static void send_request(void)
{
    usleep(3000);
    CHECK(write(ends[1], "x", 1) == 1);
}

static void stay_until_released(int number)
{
    (void)number;
    wrong_in_handler = read(ends[0], block, 1) != 1;
}

static long in_handler(void)
{
    CHECK(signal(SIGALRM, stay_until_released) != SIG_ERR && raise(SIGALRM) == 0);
    return wrong_in_handler;
}

static void read_in_handler(int number)
{
    (void)number;
    wrong_in_handler += read(fd, block, 1 << 16) != 1 << 16;
}

static long in_and_out_of_handler(void)
{
    CHECK(signal(SIGALRM, read_in_handler) != SIG_ERR);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
    return repeat(replace_a_block) + wrong_in_handler;
}

int main(int argc, char **argv)
{
    static const struct state states[] = {
        {"getrandom", NULL, in_getrandom},
        {"reads", open_device, in_reads},
        {"writes", prepare_pipe, in_writes, drain_forever, .meanwhile = drain_some},
        {"malloc", NULL, in_malloc},
        {"timer_loop", prepare_event_loop, in_timer_loop},
        {"request_loop", prepare_event_loop, in_request_loop, send_request, .meanwhile = send_request},
        {"in_handler", prepare_pipe, in_handler, send_request},
        {"often_in_handler", open_device, in_and_out_of_handler},
    };
    CHECK(argc > 1);
    return enter_state(argv, states, COUNT(states));
}
