// Threads allocate through ever new stacks, and resize and free one another's blocks. Each empty line is
// answered once they have had more events than the pipe and their rings hold. Any other line makes them free
// all and end.
#include "target.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 3, SLOTS = 1024 };

static _Atomic(void *) slots[SLOTS];
static _Atomic int is_over;
static _Atomic uint64_t turns;

FRAME void *hand_off(unsigned path, void *old, size_t size)
{
    if (path < 2)
        return keep(realloc(old, size));
    if (path & 1)
        return keep(hand_off(path / 2, old, size));
    return keep(hand_off(path / 2, old, size + 1));
}

static void *work(void *seed)
{
    for (unsigned state = (unsigned)(uintptr_t)seed, turn = 0; !is_over; turn++) {
        void *old = turn % 2 ? atomic_exchange(&slots[rand_r(&state) % SLOTS], NULL) : NULL;
        void *block = hand_off((unsigned)rand_r(&state) % 20000, old, 1 + (size_t)rand_r(&state) % 5000);
        free(atomic_exchange(&slots[rand_r(&state) % SLOTS], block));
        turns++;
        if (turn % 200 == 0)
            usleep(1000);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    say("ready\n");
    for (char byte; read(0, &byte, 1) == 1 && byte == '\n'; say("done\n")) {
        for (uint64_t end = turns + 60000; turns < end;)
            usleep(1000);
    }
    is_over = 1;
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    for (int i = 0; i < SLOTS; i++)
        free(slots[i]);
    return 0;
}
