// gap LIBRARY LIBRARY: works in three steps, of which the second is meant for a reader that is stopped. Both
// libraries are limits/modules.c.
#include "target.h"

#include <dlfcn.h>
#include <memattach.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

enum { BLOCKS = 100, SIZE = 1000, MAPPED = 1 << 20 };

static char chunks[4][BLOCKS][SIZE];
static void *doomed[BLOCKS], *resized, *from_other_thread, *mapping;
static sem_t has_begun, may_go_on;

// This is more than the pipe and a ring hold.
FRAME void *flood(void *unused)
{
    for (int i = 0; i < 50000; i++)
        free(keep(malloc(200)));
    return unused;
}

FRAME void kept_from_before(void)
{
    for (int i = 0; i < BLOCKS; i++) {
        keep(malloc(SIZE));
        memattach_alloc("early", chunks[0], chunks[0][i], SIZE);
    }
}

FRAME void freed_in_gap(void)
{
    for (int i = 0; i < BLOCKS; i++) {
        doomed[i] = keep(malloc(SIZE));
        memattach_alloc("early", chunks[1], chunks[1][i], SIZE);
        memattach_alloc("early", chunks[2], chunks[2][i], SIZE);
    }
    resized = keep(malloc(SIZE));
    mapping = mmap(NULL, MAPPED, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// This thread's ring has room.
FRAME void *lives_within_gap(void *unused)
{
    from_other_thread = keep(malloc(64UL * MAPPED));
    return unused;
}

FRAME void first_seen_in_gap(int round)
{
    keep(malloc(SIZE));
    memattach_alloc("late", chunks[3], chunks[3][round], SIZE);
}

// This thread takes over a ring that is full.
FRAME void *heir(void *unused)
{
    CHECK(pthread_setname_np(pthread_self(), "heir") == 0);
    free(keep(malloc(SIZE)));
    CHECK(sem_post(&has_begun) == 0 && sem_wait(&may_go_on) == 0);
    keep(malloc(7UL * SIZE));
    return unused;
}

static pthread_t start(void *(*work)(void *))
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
    return thread;
}

static void free_all(void)
{
    for (int i = 0; i < BLOCKS; i++) {
        free(doomed[i]);
        memattach_free("early", chunks[1][i]);
    }
    memattach_reset("early", chunks[2]);
    free(keep(realloc(resized, 100UL * SIZE)));
    free(from_other_thread);
    CHECK(munmap(mapping, MAPPED) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3 && sem_init(&has_begun, 0, 0) == 0 && sem_init(&may_go_on, 0, 0) == 0);
    begin();
    kept_from_before();
    freed_in_gap();
    void *old = keep(dlopen(argv[1], RTLD_NOW));
    finish();

    flood(NULL);
    CHECK(pthread_join(start(lives_within_gap), NULL) == 0 && pthread_join(start(flood), NULL) == 0);
    pthread_t thread = start(heir);
    CHECK(sem_wait(&has_begun) == 0);
    free_all();
    CHECK(dlclose(old) == 0);
    void *(*leak_in_module)(void) = keep(dlsym(keep(dlopen(argv[2], RTLD_NOW)), "leak_in_module"));
    for (volatile int round = 0; round < 2; round++) {
        keep(leak_in_module());
        first_seen_in_gap(round);
        if (round == 0)
            finish();
    }
    CHECK(sem_post(&may_go_on) == 0 && pthread_join(thread, NULL) == 0);
    return finish();
}
