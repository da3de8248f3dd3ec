// Every action and role of --pool. A reset releases one region's blocks and none of another's.
// build: gcc -O2 -g
// build: gcc -O0 -fno-pie -no-pie -fcf-protection=full
// record: --pool 'region: alloc=take(pool,size) alloc=take_array(_,count32,size32,pool)
// record:   alloc=take_node(size=72,pool) realloc=regrow(pool,ptr,_,size) realloc=regrow_anywhere(ptr,size)
// record:   free=drop(pool,ptr) reset=rewind_region(pool) destroy=close_region(_,pool)'
// report: --source=region
// expect: leak_plain 4800
// expect: leak_array 6000
// expect: leak_node 7200
// expect: leak_regrown 9000
// expect: leak_after_failed_regrow 1000
// expect: leak_after_reset 700
// expect: clean_by_regrow 0
// expect: clean_by_reset 0
// expect: clean_by_drop 0
// expect: clean_by_destroy 0
// expect: main 28700
#include "regions.h"

static struct region session, request, job;
static volatile size_t drops;

FRAME void *take(struct region *region, size_t size)
{
    return size ? region_bump(region, size) : NULL;
}

// The result shows that a floating-point argument and one on the stack arrive.
FRAME void *take_array(long tag, unsigned count, unsigned size, struct region *region, double scale, long e,
                       long f, long g)
{
    CHECK(tag == 1 && scale == 2.5 && e == 5 && f == 6 && g == 7);
    return region_bump(region, (size_t)count * size);
}

FRAME void *take_node(struct region *region)
{
    return region_bump(region, 72);
}

FRAME void *regrow(struct region *region, void *old, size_t old_size, size_t size)
{
    return size > 1000 ? NULL : memcpy(region_bump(region, size), old, old_size);
}

FRAME void *regrow_anywhere(void *old, size_t size)
{
    return memcpy(region_bump(&request, size), old, 1);
}

FRAME void drop(struct region *region, void *block)
{
    drops += region && block;
}

FRAME void rewind_region(struct region *region)
{
    region->used = 0;
}

FRAME void close_region(int how, struct region *region)
{
    region->used = (size_t)how;
}

FRAME void leak_plain(void)
{
    keep(take(&session, 48));
    CHECK(!take(&session, 0));
}

// The upper half of a register that carries a 32-bit argument may hold anything.
FRAME void leak_array(void)
{
    void *(*volatile with_junk)(long, uint64_t, uint64_t, struct region *, double, long, long, long) =
        (__typeof__(with_junk))(void (*)(void))take_array;
    keep(with_junk(1, 0xdead00000005, 0xbeef0000000c, &session, 2.5, 5, 6, 7));
}

FRAME void leak_node(void)
{
    keep(take_node(&session));
}

FRAME void *clean_by_regrow(struct region *region)
{
    return keep(take(region, 10));
}

FRAME void leak_regrown(void)
{
    keep(regrow(&session, clean_by_regrow(&session), 10, 90));
}

FRAME void leak_after_failed_regrow(void)
{
    CHECK(!regrow(&session, take(&session, 10), 10, 5000));
}

FRAME void clean_by_reset(void)
{
    keep(take(&request, 256));
    keep(regrow_anywhere(clean_by_regrow(&request), 40));
}

FRAME void *clean_by_drop(void)
{
    return keep(take(&session, 64));
}

FRAME void clean_by_destroy(void)
{
    keep(take(&job, 32));
}

FRAME void leak_after_reset(void)
{
    keep(take(&request, 700));
}

int main(void)
{
    begin();
    for (int i = 0; i < 100; i++) {
        clean_by_reset();
        clean_by_reset();
        leak_plain();
        leak_array();
        leak_node();
        leak_regrown();
        leak_after_failed_regrow();
        drop(&session, clean_by_drop());
        drop(&session, NULL);
        clean_by_destroy();
        rewind_region(&request);
    }
    close_region(0, &job);
    leak_after_reset();
    return finish();
}
