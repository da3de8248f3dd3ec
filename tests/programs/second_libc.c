// Allocates from a second libc, in a namespace of its own, whose heap must be the one that grows.
#include "target.h"

#include <dlfcn.h>
#include <malloc.h>

enum { BLOCKS = 100, SIZE = 5000 };

static void *(*its_realloc)(void *, size_t);

FRAME void leak_in_second_libc(void)
{
    for (int i = 0; i < BLOCKS; i++)
        keep(its_realloc(NULL, SIZE));
}

int main(void)
{
    void *libc = dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
    CHECK(libc);
    struct mallinfo (*its_mallinfo)(void) = dlsym(libc, "mallinfo");
    its_realloc = dlsym(libc, "realloc");
    CHECK(its_mallinfo && its_realloc);
    begin();
    leak_in_second_libc();
    CHECK(its_mallinfo().uordblks >= BLOCKS * SIZE);
    return finish();
}
