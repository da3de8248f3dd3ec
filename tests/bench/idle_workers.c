// usage: idle_workers COUNT
// Forks workers that each allocate and free a few blocks every second. All end when the input does.
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    for (int count = argc > 1 ? atoi(argv[1]) : 0; count > 0 && fork() > 0; count--)
        continue;
    while (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 1000) == 0) {
        for (size_t size = 16; size <= 4096; size *= 2) {
            void *volatile block = malloc(size);
            free(block);
        }
    }
    return 0;
}
