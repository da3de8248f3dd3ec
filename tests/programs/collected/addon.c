// A library for any host, which leaks from a thread of its own: with malloc, or under -DMAPS with mmap.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 100 << 10 };

void *volatile latest;

static void *leak_natively(void *unused)
{
    for (;; usleep(20000)) {
#ifdef MAPS
        latest = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#else
        latest = malloc(SIZE);
#endif
        memset(latest, 1, SIZE);
    }
    return unused;
}

__attribute__((constructor)) static void start(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, leak_natively, NULL);
}

void *napi_register_module_v1(void *environment, void *exports)
{
    (void)environment;
    return exports;
}
