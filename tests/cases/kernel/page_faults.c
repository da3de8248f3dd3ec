// Reserves memory in one function and first touches it in two others, one of them
// on a thread that starts after "ready". The static build cannot load any library.
// build: gcc -O2 -g -pthread
// build: gcc -O2 -g -pthread -static
// record: --track=faults
// report: --source=faults --cost=allocated
// expect: reserve_region 0..16384
// expect: touch_on_main 1048576..1064960
// expect: touch_on_thread 524288..540672
#include "target.h"
#include <pthread.h>
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)

enum { PAGE = 4096 };

FRAME char *reserve_region(size_t size)
{
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

// Few enough pages for the kernel's ring to hold all their faults.
static inline __attribute__((always_inline)) void touch(volatile char *start, size_t size)
{
    for (size_t at = 0; at < size; at += PAGE)
        start[at] = 1;
}

FRAME void touch_on_main(char *start)
{
    touch(start, MIB);
}

FRAME void *touch_on_thread(void *start)
{
    touch(start, MIB / 2);
    return NULL;
}

int main(void)
{
    pthread_t thread;
    begin();
    char *region = reserve_region(256 * MIB);
    touch_on_main(region);
    CHECK(pthread_create(&thread, NULL, touch_on_thread, region + 128 * MIB) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    return finish();
}
