// usage: early_arenas [fork]
// Two threads choose a jemalloc arena each before the attach, and allocate without flags. The main thread
// resets both arenas, or else its child resets the main thread's. With PREFIXED, malloc itself is glibc's.
#include "target.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/wait.h>

#ifdef PREFIXED
#define JEMALLOC(name) own_##name
#else
#define JEMALLOC(name) name
#endif

int JEMALLOC(mallctl)(const char *name, void *old, size_t *old_size, void *new, size_t new_size);
void *JEMALLOC(malloc)(size_t size), *JEMALLOC(calloc)(size_t count, size_t size);
void *JEMALLOC(realloc)(void *block, size_t size);
int JEMALLOC(posix_memalign)(void **block, size_t alignment, size_t size);
void *glibc_malloc(size_t size) __asm__("__libc_malloc");

static pthread_barrier_t step;
static unsigned arenas[2];

static void choose_new_arena(unsigned *arena)
{
    CHECK(JEMALLOC(mallctl)("thread.tcache.enabled", NULL, NULL, &(bool){false}, sizeof(bool)) == 0);
    CHECK(JEMALLOC(mallctl)("arenas.create", arena, &(size_t){sizeof *arena}, NULL, 0) == 0);
    CHECK(JEMALLOC(mallctl)("thread.arena", NULL, NULL, arena, sizeof *arena) == 0);
}

static void reset(unsigned arena)
{
    char name[64];
    snprintf(name, sizeof name, "arena.%u.reset", arena);
    CHECK(JEMALLOC(mallctl)(name, NULL, NULL, NULL, 0) == 0);
}

FRAME void clean_in_arena(void)
{
    void *aligned;
    keep(JEMALLOC(realloc)(keep(JEMALLOC(malloc)(100)), 5000));
    keep(JEMALLOC(calloc)(3, 100));
    CHECK(JEMALLOC(posix_memalign)(&aligned, 64, 100) == 0);
}

FRAME void leak_beside(void)
{
    keep(glibc_malloc(70));
}

FRAME void leak_after_reset(void)
{
    keep(JEMALLOC(malloc)(900));
}

static void work(void)
{
    for (int i = 0; i < 10; i++) {
        leak_beside();
        clean_in_arena();
    }
}

static void *serve(void *unused)
{
    choose_new_arena(&arenas[1]);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    work();
    pthread_barrier_wait(&step);
    pause();
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    int status = 0;
    (void)argv;
    CHECK(pthread_barrier_init(&step, NULL, 2) == 0 && pthread_create(&thread, NULL, serve, NULL) == 0);
    pthread_barrier_wait(&step);
    choose_new_arena(&arenas[0]);
    begin();
    if (argc > 1 && fork() != 0) {
        CHECK(wait(&status) > 0 && status == 0);
        return finish();
    }
    work();
    if (argc == 1) {
        pthread_barrier_wait(&step);
        pthread_barrier_wait(&step);
        reset(arenas[1]);
    }
    reset(arenas[0]);
    leak_after_reset();
    if (argc > 1)
        _exit(0);
    return finish();
}
