// 3000 threads wait for a mutex. After the first line each leaks, while all are alive.
// build: gcc -O2 -g -pthread
// expect: leak_in_one_of_many 300000
#include "target.h"

#include <pthread.h>

enum { COUNT = 3000 };

static pthread_mutex_t start = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_done;

FRAME void leak_in_one_of_many(void)
{
    keep(malloc(100));
}

static void *one_of_many(void *unused)
{
    CHECK(pthread_mutex_lock(&start) == 0 && pthread_mutex_unlock(&start) == 0);
    leak_in_one_of_many();
    pthread_barrier_wait(&all_done);
    pause();
    _exit(1);
    return unused;
}

int main(void)
{
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 65536);
    pthread_barrier_init(&all_done, NULL, COUNT + 1);
    pthread_mutex_lock(&start);
    for (int i = 0; i < COUNT; i++)
        CHECK(pthread_create(&thread, &small, one_of_many, NULL) == 0);
    begin();
    pthread_mutex_unlock(&start);
    pthread_barrier_wait(&all_done);
    return finish();
}
