// Before any recording, a thread fills several heaps of its arena, and the program fills a mapping of its own
// that is aligned as those are.
#include "target.h"

#include <pthread.h>
#include <sys/mman.h>

enum { HEAP_SIZE = 64 << 20, BLOCK_SIZE = 2000 };

static void *fill_arena(void *unused)
{
    for (int i = 0; i < 100000; i++)
        keep(memset(malloc(BLOCK_SIZE), 1, BLOCK_SIZE));
    return unused;
}

int main(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, fill_arena, NULL) == 0 && pthread_join(thread, NULL) == 0);
    char *reserved = mmap(NULL, 3L * HEAP_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *aligned = reserved + HEAP_SIZE - (uintptr_t)reserved % HEAP_SIZE;
    CHECK(reserved != MAP_FAILED && mprotect(aligned, HEAP_SIZE, PROT_READ | PROT_WRITE) == 0);
    memset(aligned, 1, HEAP_SIZE);
    begin();
    return finish();
}
