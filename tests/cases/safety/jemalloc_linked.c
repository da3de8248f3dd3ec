// Uses jemalloc, as a shared library or linked into the executable, through
// the standard names and its own. Every block must really come from jemalloc.
// build: gcc -O2 -g -pthread -ljemalloc
// build: gcc -O2 -g -pthread -l:libjemalloc_pic.a -lm
// expect: leak_je_malloc 100000
// expect: leak_je_strdup 12
// expect: leak_je_mallocx 50000
// expect: leak_je_resized 110000
// expect: clean_je_sdallocx 0
// expect: clean_je_free 0
#include "target.h"
#include <jemalloc/jemalloc.h>

static uint64_t served(void)
{
    uint64_t bytes;
    size_t size = sizeof bytes;
    CHECK(mallctl("thread.allocated", &bytes, &size, NULL, 0) == 0);
    return bytes;
}

FRAME void leak_je_malloc(void)
{
    keep(malloc(100000));
}
FRAME void leak_je_strdup(const char *text)
{
    keep(strdup(text));
}
FRAME void leak_je_mallocx(void)
{
    keep(mallocx(50000, 0));
}
FRAME void leak_je_resized(void)
{
    void *block = keep(rallocx(keep(mallocx(100, 0)), 100000, 0));
    CHECK(xallocx(block, 110000, 0, 0) >= 110000);
}
FRAME void clean_je_sdallocx(void)
{
    sdallocx(keep(malloc(7000)), 7000, 0);
}
FRAME void clean_je_free(void)
{
    free(keep(calloc(30, 100)));
}

int main(void)
{
    void *old = keep(malloc(600));
    begin();
    uint64_t before = served();
    leak_je_malloc();
    CHECK(served() - before >= 100000);
    leak_je_strdup("eleven char");
    leak_je_mallocx();
    leak_je_resized();
    clean_je_sdallocx();
    clean_je_free();
    free(keep(realloc(old, 60000)));
    return finish();
}
