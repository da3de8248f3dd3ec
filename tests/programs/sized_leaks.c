// Leaks 100 MB in each of several ways, amid blocks that are freed.
#include "target.h"

#include <malloc.h>
#include <pthread.h>

enum { LEAKED = 100000000 };

typedef void *pointer;

#define DEFINE_LEAK(name, size, call) \
    FRAME pointer name(pointer unused) \
    { \
        for (size_t bytes = 0; bytes < LEAKED; bytes += (size)) \
            keep(call); \
        return unused; \
    }

FRAME void *churn(size_t size)
{
    free(keep(malloc(size)));
    return keep(realloc(keep(calloc(1, size / 2)), size));
}

DEFINE_LEAK(leak_small, 100, malloc(100))
DEFINE_LEAK(leak_large, 400000, malloc(400000))
DEFINE_LEAK(leak_huge, 25000000, calloc(25, 1000000))
DEFINE_LEAK(leak_aligned, 2000, memalign(16, 2000))
DEFINE_LEAK(leak_from_nothing, 1000, realloc(*(void *volatile *)&unused, 1000))
DEFINE_LEAK(leak_resized, 5000, realloc(churn(3000), 5000))
DEFINE_LEAK(leak_on_thread, 1000, malloc(1000))

FRAME void fail_to_resize(void)
{
    void *block = keep(malloc(30000000));
    CHECK(realloc(block, PTRDIFF_MAX) == NULL);
    free(block);
}

int main(void)
{
    void *(*const leaks[])(void *) = {leak_small,   leak_large,        leak_huge,
                                      leak_aligned, leak_from_nothing, leak_resized};
    pthread_t thread;
    begin();
    for (size_t i = 0; i < sizeof leaks / sizeof *leaks; i++)
        leaks[i](NULL);
    fail_to_resize();
    CHECK(pthread_create(&thread, NULL, leak_on_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return finish();
}
