// A service with as many stacks as it is told. It answers each line with "done":
//   spread COUNT  allocates at so many new stacks, keeps every eighth block, and then leaks a megabyte
//   brief COUNT   forks so many workers, one after another, which leak 777 bytes and end
#include "target.h"

#include <stdbool.h>
#include <sys/wait.h>

enum { DEPTH = 18 };

static void descend(unsigned path, unsigned depth);

#define TURN(name) \
    FRAME void name(unsigned path, unsigned depth) \
    { \
        descend(path, depth); \
        keep(name); \
    }
TURN(turn_left)
TURN(turn_right)

static bool keeps_block;

static void descend(unsigned path, unsigned depth)
{
    if (depth) {
        (path & 1 ? turn_left : turn_right)(path >> 1, depth - 1);
        return;
    }
    void *block = malloc(100);
    keep(block);
    if (!keeps_block)
        free(block);
}

FRAME void spread(int count)
{
    static unsigned number;
    while (count--) {
        keeps_block = number % 8 == 0;
        descend(number++ * 2654435761U >> (32 - DEPTH), DEPTH);
    }
}

FRAME void leak_in_service(void)
{
    keep(malloc(1000000));
}

FRAME void leak_in_worker(void)
{
    keep(malloc(777));
}

static void fork_workers(int count)
{
    while (count--) {
        int status = -1;
        pid_t child = fork();
        if (child == 0) {
            leak_in_worker();
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}

int main(void)
{
    char command[16];
    int count;
    setvbuf(stdin, NULL, _IONBF, 0);
    for (say("ready\n"); scanf("%15s %d", command, &count) == 2; say("done\n")) {
        if (strcmp(command, "brief") == 0) {
            fork_workers(count);
            continue;
        }
        spread(count);
        leak_in_service();
    }
}
