// Threads start, allocate and end without pause, through both the attach and the detach.
// build: gcc -O2 -g -pthread
// expect: leak_among_threads 8080
#include "target.h"

#include <pthread.h>

FRAME void leak_among_threads(void)
{
    keep(malloc(8080));
}

static void *live_briefly(void *unused)
{
    for (int i = 0; i < 20; i++)
        free(keep(malloc(2000)));
    return unused;
}

static void *start_threads(void *unused)
{
    for (;;) {
        pthread_t threads[3];
        for (int i = 0; i < 3; i++)
            CHECK(pthread_create(&threads[i], NULL, live_briefly, NULL) == 0);
        for (int i = 0; i < 3; i++)
            CHECK(pthread_join(threads[i], NULL) == 0);
    }
    return unused;
}

int main(void)
{
    pthread_t thread;
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&thread, NULL, start_threads, NULL) == 0);
    begin();
    leak_among_threads();
    return finish();
}
