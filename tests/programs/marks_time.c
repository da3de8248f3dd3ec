// Allocates blocks of many lifetimes until it is told to stop. Each mark ends a chunk, so that a few seconds
// make a trace with an index.

#include <memattach.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LEAKED_SIZE = 24, SLOTS = 512 };

static void *volatile slots[SLOTS], *volatile last;

__attribute__((noinline)) static void leak(void)
{
    last = malloc(LEAKED_SIZE);
}

// Each slot is visited half as often as the one before.
__attribute__((noinline)) static void replace(unsigned round)
{
    unsigned slot = (unsigned)__builtin_ctz(round);
    free(slots[slot]);
    slots[slot] = malloc(100 + round * 7919 % 5000);
}

__attribute__((noinline)) static void resize(unsigned round)
{
    unsigned slot = SLOTS / 2 + round * 31 % (SLOTS / 2);
    slots[slot] = realloc(slots[slot], 1 + round * 104729 % 3000);
}

int main(void)
{
    unsigned round = 0;
    puts("ready");
    fflush(stdout);
    while (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 2) == 0) {
        leak();
        replace(++round);
        resize(round);
        memattach_mark(round == 300 ? "warm" : "round");
    }
    printf("leaked %u\n", round * LEAKED_SIZE);
    return 0;
}
