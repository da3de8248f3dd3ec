// Resetting or destroying a jemalloc arena frees its blocks, and no others. A failed destruction frees none.
// build: gcc -O2 -g -pthread -ljemalloc
// build: gcc -O2 -g -pthread -l:libjemalloc_pic.a -lm
// expect: clean_by_flags 0
// expect: clean_in_threads_arena 0
// expect: leak_in_kept_arena 20000
// expect: leak_moved_out 2000000
// expect: leak_after_failed_destroy 700
// expect: leak_after_leaving 900
#include "target.h"

#include <jemalloc/jemalloc.h>
#include <pthread.h>

static unsigned kept_arena, threads_arena;

static unsigned create_arena(void)
{
    unsigned arena;
    CHECK(mallctl("arenas.create", &arena, &(size_t){sizeof arena}, NULL, 0) == 0);
    return arena;
}

static int in(unsigned arena)
{
    return MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE;
}

static int control(unsigned arena, const char *action, int by_mib)
{
    char name[64];
    size_t mib[3], length = 3;
    snprintf(name, sizeof name, "arena.%u.%s", arena, action);
    CHECK(mallctlnametomib(name, mib, &length) == 0);
    return by_mib ? mallctlbymib(mib, length, NULL, NULL, NULL, 0) : mallctl(name, NULL, NULL, NULL, 0);
}

static void choose_arena(unsigned arena, int by_mib)
{
    size_t mib[2], length = 2;
    CHECK(mallctlnametomib("thread.arena", mib, &length) == 0);
    CHECK((by_mib ? mallctlbymib(mib, length, NULL, NULL, &arena, sizeof arena)
                  : mallctl("thread.arena", NULL, NULL, &arena, sizeof arena)) == 0);
}

FRAME void clean_by_flags(unsigned arena)
{
    // These are enough for the reader to sweep its lists.
    for (int i = 0; i < 5000; i++) {
        keep(mallocx(100, in(arena)));
        dallocx(keep(mallocx(200, in(arena))), MALLOCX_TCACHE_NONE);
    }
    keep(rallocx(keep(mallocx(10, MALLOCX_TCACHE_NONE)), 50000, in(arena)));
    void *block = keep(mallocx(1000, in(arena)));
    CHECK(realloc(block, 1001) == block);
    CHECK(xallocx(keep(mallocx(2000, in(arena))), 2001, 0, 0) >= 2001);
}

FRAME void leak_in_kept_arena(void)
{
    keep(mallocx(1000, in(kept_arena)));
}

FRAME void leak_moved_out(unsigned arena)
{
    keep(rallocx(keep(mallocx(10, in(arena))), 100000, MALLOCX_TCACHE_NONE));
}

FRAME void clean_in_threads_arena(void)
{
    for (int i = 0; i < 100; i++)
        keep(malloc(1000));
}

FRAME void leak_after_failed_destroy(void)
{
    keep(malloc(700));
}

FRAME void leak_after_leaving(void)
{
    keep(malloc(900));
}

static void *serve(void *unused)
{
    for (int i = 0; i < 10; i++) {
        unsigned arena = create_arena();
        clean_by_flags(arena);
        leak_in_kept_arena();
        leak_moved_out(arena);
        CHECK(control(arena, i % 5 ? "destroy" : "reset", i % 2) == 0);
    }
    return unused;
}

int main(void)
{
    pthread_t threads[2];
    CHECK(mallctl("thread.tcache.enabled", NULL, NULL, &(bool){false}, sizeof(bool)) == 0);
    kept_arena = create_arena();
    threads_arena = create_arena();
    begin();
    choose_arena(threads_arena, 1);
    for (int i = 0; i < 4; i++) {
        clean_in_threads_arena();
        CHECK(control(threads_arena, "reset", i % 2) == 0);
    }
    choose_arena(0, 0);
    leak_after_leaving();
    CHECK(control(threads_arena, "destroy", 0) == 0);

    unsigned busy = create_arena();
    choose_arena(busy, 0);
    leak_after_failed_destroy();
    CHECK(control(busy, "destroy", 0) != 0);
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&threads[i], NULL, serve, NULL) == 0);
    for (int i = 0; i < 2; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    return finish();
}
