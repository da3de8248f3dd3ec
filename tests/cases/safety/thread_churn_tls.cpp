// Runs 4000 short threads. Each allocates and frees in a thread_local
// destructor and in all four rounds of pthread key destructors. The address
// space must not grow by more than 64 MiB over the last 3600 threads.
// build: g++ -O2 -g -pthread
// expect: leak_in_thread 400000
// expect: leak_in_thread_local_dtor 120000
// expect: leak_in_key_dtor 320000
// expect: clean_thread_state 0
#include "target.h"
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>

static pthread_key_t key;

FRAME void leak_in_thread()
{
    keep(malloc(100));
}
FRAME void leak_in_thread_local_dtor()
{
    keep(malloc(30));
}
FRAME void leak_in_key_dtor()
{
    keep(malloc(20));
}
FRAME int *clean_thread_state()
{
    return (int *)keep(calloc(1, 200));
}

struct PerThread {
    int *state = nullptr;
    ~PerThread()
    {
        leak_in_thread_local_dtor();
        free(state);
    }
};
static thread_local PerThread per_thread;

static void key_dtor(void *value)
{
    int *round = (int *)value;
    leak_in_key_dtor();
    if (++*round < 4)
        pthread_setspecific(key, round);
    else
        free(round);
}

static void *short_life(void *)
{
    per_thread.state = clean_thread_state();
    pthread_setspecific(key, clean_thread_state());
    leak_in_thread();
    return nullptr;
}

static long mapped_pages()
{
    char text[128] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    CHECK(read(fd, text, sizeof text - 1) > 0);
    close(fd);
    return atol(text);
}

int main()
{
    mallopt(M_ARENA_MAX, 1);
    begin();
    CHECK(pthread_key_create(&key, key_dtor) == 0);
    long warm = 0;
    for (int batch = 0; batch < 500; batch++) {
        pthread_t threads[8];
        for (auto &t : threads)
            CHECK(pthread_create(&t, nullptr, short_life, nullptr) == 0);
        for (auto &t : threads)
            pthread_join(t, nullptr);
        if (batch == 49)
            warm = mapped_pages();
    }
    CHECK(mapped_pages() - warm < 16384);
    return finish();
}
