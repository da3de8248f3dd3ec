// usage: exits_soon MICROSECONDS
// Exits with 42 that long after the first line, while other threads allocate.
#include "target.h"

#include <pthread.h>

static void *allocate_for_ever(void *unused)
{
    for (;;) {
        free(keep(malloc(3000)));
        usleep(10);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    CHECK(argc == 2);
    for (int i = 0; i < 3; i++)
        CHECK(pthread_create(&thread, NULL, allocate_for_ever, NULL) == 0);
    begin();
    usleep((useconds_t)strtoul(argv[1], NULL, 10));
    return 42;
}
