// Each held block has one pointer, which is tagged, unaligned, at its end, or in the kernel. The lost ones
// are next to what such a pointer is to, or have only random words that look like one.
// build: gcc -O2 -g -l:librt.so.1
// build: gcc -O2 -g -l:librt.so.1 -no-pie
// record: --find-leaks
// report: --cost=unreachable
// expect: hold 0
// expect: lose 1102700..1103000
#include "scrub.h"
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>

enum { PAGE = 4096, PAGES = 160 };

static volatile uint64_t words[32];
static volatile char packed[8][24];
static char *volatile record;

FRAME uint64_t hold(size_t size)
{
    return (uintptr_t)keep(calloc(1, size));
}

FRAME uint64_t lose(size_t size)
{
    return (uintptr_t)keep(calloc(1, size));
}

static void store(volatile char *place, uint64_t word)
{
    for (size_t i = 0; i < sizeof word; i++)
        place[i] = (char)(word >> 8 * i);
}

FRAME void hold_with_tags(void)
{
    words[0] = hold(100) | 0xfffcUL << 48; // NaN boxing
    words[1] = hold(100) | 0x1fff3UL << 47; // as in LuaJIT
    words[2] = hold(100) | 1UL << 63;
    words[3] = hold(100) | 0x1234UL << 48 | 5; // a counter against ABA, and flags
    words[4] = hold(1) | 15;
    words[5] = hold(0) | 1;
}

FRAME void hold_unaligned(void)
{
    record = keep(calloc(1, 200));
    for (size_t offset = 1; offset < 8; offset++) {
        memset((char *)packed[offset], 0xff, sizeof *packed);
        store(packed[offset] + offset, hold(200));
        store(record + 17 * offset, hold(200));
    }
    store(record + 192 - 3, hold(200));
    // Memory is read in pieces, and these pointers lie across every border that those may have.
    char *pages =
        mmap(NULL, (size_t)PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    for (size_t page = 1; page < PAGES; page++)
        store(pages + page * PAGE - 1 - page % 7, hold(24));
}

FRAME void hold_by_ends(void)
{
    for (size_t i = 0; i < 16; i++)
        words[8 + i] = hold(297 + i) + 297 + i;
    words[24] = hold(300000) + 300000;
}

FRAME void hold_in_kernel(void)
{
    static timer_t timers[3];
    int poller = epoll_create1(0), ends[2];
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    for (int i = 0; i < 3; i++) {
        event.sigev_value.sival_ptr = (void *)hold(400);
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &timers[i]) == 0);
    }
    CHECK(pipe(ends) == 0);
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, ends[0],
                    &(struct epoll_event){EPOLLIN, {.u64 = hold(400) | 7UL << 56}}) == 0);
}

FRAME void lose_near_misses(void)
{
    lose(1000);
    words[25] = hold(1000);
    words[26] = lose(1000) + 1001;
    words[27] = lose(1000) - 1;
    words[28] = (lose(1000000) + 500000) | 0x9e37UL << 48;
}

// Without PIE, one of these ids and the byte before it make up the address of nearly every 16th block.
// At such low addresses, a number elsewhere may hold one or two of the blocks by chance.
FRAME void lose_among_ids(void)
{
    enum { COUNT = 1000 };
    static struct {
        double weight;
        uint64_t id;
    } volatile records[COUNT];
    uint64_t first = hold(4000);
    words[29] = first;
    for (size_t i = 0; i < COUNT; i++) {
        records[i].weight = 2;
        records[i].id = first >> 32 ? i : (first >> 8) + i;
        lose(100);
    }
}

int main(void)
{
    begin();
    hold_with_tags();
    hold_unaligned();
    hold_by_ends();
    hold_in_kernel();
    lose_near_misses();
    lose_among_ids();
    scrub();
    return finish();
}
