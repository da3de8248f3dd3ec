// threads COUNT: starts that many threads, one after the other. Each leaks 100 bytes and stays alive.
#include "target.h"

#include <pthread.h>
#include <semaphore.h>

static sem_t has_leaked;

FRAME void *leak_and_stay(void *unused)
{
    keep(malloc(100));
    CHECK(sem_post(&has_leaked) == 0);
    for (;;)
        pause();
    return unused;
}

int main(int argc, char **argv)
{
    pthread_attr_t small;
    pthread_t thread;
    CHECK(argc == 2 && sem_init(&has_leaked, 0, 0) == 0 && pthread_attr_init(&small) == 0);
    CHECK(pthread_attr_setstacksize(&small, 65536) == 0 && pthread_attr_setguardsize(&small, 0) == 0);
    begin();
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        if (pthread_create(&thread, &small, leak_and_stay, NULL) != 0) {
            say("refused\n");
            return 1;
        }
        while (sem_wait(&has_leaked) != 0)
            CHECK(errno == EINTR);
    }
    return finish();
}
