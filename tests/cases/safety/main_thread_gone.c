// The main thread exits before "ready"; another does the work.
// build: gcc -O2 -g -pthread
// expect: leak_without_main 6060
#include "target.h"

#include <pthread.h>

FRAME void leak_without_main(void)
{
    keep(malloc(6060));
}

static void *carry_on(void *main_thread)
{
    CHECK(pthread_join((pthread_t)main_thread, NULL) == 0);
    begin();
    leak_without_main();
    exit(finish());
}

int main(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, carry_on, (void *)pthread_self()) == 0);
    pthread_exit(NULL);
}
