// For each line, takes one step along a curve of each shape. A second thread, "worker", leaks too.
// With any byte but a newline, it frees what it has gathered for shutdown, and exits.
#include "target.h"

#include <pthread.h>
#include <semaphore.h>

enum { MOST = 4096, SIZE = 10000 };

struct pile {
    void *blocks[MOST];
    int count;
};

static inline __attribute__((always_inline)) void resize(struct pile *pile, int count)
{
    while (pile->count < count)
        pile->blocks[pile->count++] = keep(malloc(SIZE));
    while (pile->count > count)
        free(pile->blocks[--pile->count]);
}

#define SHAPE(name, blocks) \
    FRAME void name(int step) \
    { \
        static struct pile pile; \
        resize(&pile, blocks); \
    }

static int noise(int step)
{
    return step * step * 7919 % 23;
}

SHAPE(steady_leak, step)
SHAPE(noisy_leak, 5 * step + noise(step))
SHAPE(freed_at_shutdown, 2 * step)
SHAPE(large_cache, 300 * (step < 5 ? step : 5))
SHAPE(collected_garbage, 50 * (step % 5))
SHAPE(start_up_work, step < 6 ? 40 * step : 0)

FRAME void scratch_buffer(void)
{
    free(keep(malloc(SIZE)));
}
FRAME void leak_in_worker(void)
{
    keep(malloc(100));
}

static sem_t work, done;

static void *worker(void *unused)
{
    while (sem_wait(&work) == 0) {
        leak_in_worker();
        sem_post(&done);
    }
    return unused;
}

int main(void)
{
    void (*const shapes[])(int) = {steady_leak, noisy_leak,        freed_at_shutdown,
                                   large_cache, collected_garbage, start_up_work};
    pthread_t thread;
    char byte;
    CHECK(sem_init(&work, 0, 0) == 0 && sem_init(&done, 0, 0) == 0);
    CHECK(pthread_create(&thread, NULL, worker, NULL) == 0 && pthread_setname_np(thread, "worker") == 0);
    say("ready\n");
    for (int step = 1; read(0, &byte, 1) == 1 && byte == '\n'; step++) {
        for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
            shapes[i](step);
        scratch_buffer();
        CHECK(sem_post(&work) == 0 && sem_wait(&done) == 0);
        say("done\n");
    }
    freed_at_shutdown(0);
    return 0;
}
