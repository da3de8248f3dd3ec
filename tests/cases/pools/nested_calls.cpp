// A pool's functions call one another, throw, leave by longjmp, and allocate while they destroy.
// build: g++ -O2 -g
// record: --pool 'region: alloc=take(pool,size) alloc=take_zeroed(pool,size) alloc=take_or_leave(pool,size)
// record:   realloc=regrow(pool,ptr,size) free=drop(ptr) destroy=close_region(pool)'
// report: --source=region
// expect: leak_zeroed 3000
// expect: leak_regrown 18000
// expect: leak_after_leaving 1400
// expect: clean_by_regrow 0
// expect: clean_in_cleanup 0
// expect: main 22400
#include "regions.h"

#include <setjmp.h>

static region session, job;
static volatile size_t drops;
static jmp_buf way_out;

FRAME void *take(region *from, size_t size)
{
    return region_bump(from, size);
}

FRAME void drop(void *block)
{
    drops = drops + (block != nullptr);
}

FRAME void *take_zeroed(region *from, size_t size)
{
    return memset(keep(take(from, size)), 0, size);
}

FRAME void *regrow(region *from, void *old, size_t size, bool drops_old)
{
    void *block = memcpy(take(from, size), old, 1);
    if (drops_old)
        drop(old);
    return keep(block);
}

FRAME void *take_or_leave(region *from, size_t size, int how)
{
    if (how == 1)
        longjmp(way_out, 1);
    if (how == 2)
        throw 2;
    return region_bump(from, size);
}

FRAME void clean_in_cleanup(region *from)
{
    keep(take(from, 33));
}

FRAME void close_region(region *closed)
{
    clean_in_cleanup(closed);
    closed->used = 0;
}

FRAME void leak_zeroed()
{
    keep(take_zeroed(&session, 30));
}

FRAME void *clean_by_regrow()
{
    return keep(take(&session, 10));
}

FRAME void leak_regrown(bool drops_old)
{
    keep(regrow(&session, clean_by_regrow(), 90, drops_old));
}

FRAME void leak_after_leaving()
{
    keep(take_or_leave(&session, 7, 0));
}

FRAME void leave_both_ways()
{
    if (!setjmp(way_out))
        take_or_leave(&session, 1000, 1);
    leak_after_leaving();
    try {
        take_or_leave(&session, 1000, 2);
    } catch (int) {
        leak_after_leaving();
    }
}

int main() // NOLINT(bugprone-exception-escape): only the call inside `try` throws
{
    begin();
    for (int i = 0; i < 100; i++) {
        leak_zeroed();
        leak_regrown(true);
        leak_regrown(false);
        leave_both_ways();
        close_region(&job);
    }
    return finish();
}
