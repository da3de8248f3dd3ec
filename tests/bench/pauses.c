// Allocates without pause. For each line, prints the longest time in microseconds for which it did
// not run since the line before, and leaks a block. With an argument, it only waits for lines.
#include "../cases/target.h"

int main(int argc, char **argv)
{
    (void)argv;
    say("ready\n");
    for (char byte;;) {
        int64_t longest = 0;
        for (int64_t last = now_ns(); argc == 1 && !line_pending();) {
            for (int i = 0; i < 200; i++)
                free(keep(malloc(2000)));
            int64_t now = now_ns();
            longest = now - last > longest ? now - last : longest;
            last = now;
        }
        if (read(0, &byte, 1) != 1)
            return 0;
        keep(malloc(12345));
        dprintf(1, "%ld\n", (long)(longest / 1000));
    }
}
