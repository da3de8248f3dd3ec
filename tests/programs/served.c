// A service that does what each line on its input says, and answers "done":
//   hold N    keeps N more blocks of 4 KiB        release    frees them all
//   churn N   allocates and frees N blocks        paths N    keeps 16 bytes through each of N paths
//   wander N  allocates and frees N blocks through random paths, which makes the trace grow fast
#include "target.h"

enum { BLOCK_SIZE = 4096 };

static void **held;

FRAME void hold(void)
{
    void **block = keep(memset(malloc(BLOCK_SIZE), 1, BLOCK_SIZE));
    *block = held;
    held = block;
}

FRAME void churn(void)
{
    free(keep(malloc(BLOCK_SIZE)));
}

FRAME void *turn_right(unsigned path);

FRAME void *turn_left(unsigned path)
{
    return keep(path == 1 ? malloc(16) : (path & 1 ? turn_left : turn_right)(path >> 1));
}

FRAME void *turn_right(unsigned path)
{
    return keep(path == 1 ? malloc(16) : (path & 1 ? turn_left : turn_right)(path >> 1));
}

int main(void)
{
    static char input[256], line[256];
    unsigned paths = 1 << 16;
    setvbuf(stdin, input, _IOLBF, sizeof input);
    setvbuf(stdout, NULL, _IONBF, 0);
    for (puts("ready"); fgets(line, sizeof line, stdin) && *line != '\n'; puts("done")) {
        for (long count = strtol(line + strcspn(line, " "), NULL, 10); count > 0; count--) {
            if (*line == 'h')
                hold();
            else if (*line == 'c')
                churn();
            else if (*line == 'w')
                free(turn_left(4096 + (unsigned)random() % 4096));
            else
                turn_left(paths++);
        }
        while (*line == 'r' && held) {
            void **block = held;
            held = *block;
            free(block);
        }
    }
}
