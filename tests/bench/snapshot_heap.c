// 10 million linked blocks, 1.04 GiB, of which a tenth is lost. "shuffled" links them in random order.
// It then watches the clock, and prints the longest time that it did not run.
#include "scrub.h"
#include <sys/mman.h>

#ifndef BLOCKS
#define BLOCKS 10000000
#endif

enum { LOST = BLOCKS / 10, SIZE = 100 };

static void *volatile list;

FRAME void build(int shuffled)
{
    void ***blocks =
        mmap(NULL, BLOCKS * sizeof *blocks, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned short seed[3] = {1};
    CHECK(blocks != MAP_FAILED);
    for (long i = 0; i < BLOCKS; i++) {
        long other = shuffled ? nrand48(seed) % (i + 1) : i;
        blocks[i] = blocks[other];
        blocks[other] = keep(calloc(1, SIZE));
    }
    for (long i = 1; i < BLOCKS; i++)
        *blocks[i] = i == LOST ? NULL : blocks[i - 1];
    list = blocks[BLOCKS - 1];
    munmap(blocks, BLOCKS * sizeof *blocks);
}

int main(int argc, char **argv)
{
    build(argc > 1 && strcmp(argv[1], "shuffled") == 0);
    scrub();
    for (say("ready\n");; wait_line()) {
        int64_t longest = 0;
        for (int64_t last = now_ns(), now; !line_pending(); last = now) {
            usleep(500);
            now = now_ns();
            longest = now - last > longest ? now - last : longest;
        }
        if (dprintf(STDOUT_FILENO, "%.1f\n", (double)longest / 1e6) < 0)
            return 0;
    }
}
