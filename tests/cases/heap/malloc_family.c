// Leaks once through each C allocation function, and covers their edge cases:
// failures, zero sizes, and blocks that are released again.
// build: gcc -O2 -g
// build: gcc -O2 -g -fno-plt
// build: gcc -O2 -g -Wl,-z,now,-z,relro
// build: gcc -O2 -g -fno-pie -no-pie
// expect: leak_malloc 10001
// expect: leak_calloc 20020
// expect: leak_realloc 300003
// expect: leak_reallocarray 40040
// expect: leak_posix_memalign 50005
// expect: leak_aligned_alloc 61440
// expect: leak_memalign 70007
// expect: leak_valloc 80008
// expect: leak_pvalloc 90112
// expect: leak_strdup 1001
// expect: leak_asprintf 2001
// expect: leak_getline 120
// expect: leak_failed_realloc 7777
// expect: clean_realloc_zero 0
// expect: clean_failed_calls 0
// expect: clean_all_forms 0
#include "target.h"
#include <malloc.h>

static volatile size_t too_big = SIZE_MAX / 2;
static char text[1001];

static void aligned(void *block, size_t to)
{
    CHECK((uintptr_t)keep(block) % to == 0);
}

FRAME void leak_malloc(void)
{
    keep(malloc(10001));
}
FRAME void leak_calloc(void)
{
    CHECK(((char *)keep(calloc(1001, 20)))[20019] == 0);
}
FRAME void leak_realloc(void)
{
    keep(realloc(keep(realloc(keep(malloc(10)), 5000)), 300003));
}
FRAME void leak_reallocarray(void)
{
    keep(reallocarray(keep(malloc(8)), 1001, 40));
}
FRAME void leak_aligned_alloc(void)
{
    aligned(aligned_alloc(512, 61440), 512);
}
FRAME void leak_memalign(void)
{
    aligned(memalign(128, 70007), 128);
}
FRAME void leak_valloc(void)
{
    aligned(valloc(80008), 4096);
}
FRAME void leak_pvalloc(void)
{
    aligned(pvalloc(90112), 4096);
}
FRAME void leak_strdup(void)
{
    keep(strdup(text));
}

FRAME void leak_posix_memalign(void)
{
    void *block;
    CHECK(posix_memalign(&block, 256, 50005) == 0);
    aligned(block, 256);
}

FRAME void leak_asprintf(void)
{
    char *joined;
    CHECK(asprintf(&joined, "%s%s", text, text) == 2000);
    keep(joined);
}

FRAME void leak_getline(FILE *in)
{
    char *line = NULL;
    size_t capacity = 0;
    CHECK(getline(&line, &capacity, in) == 6 && capacity == 120);
    keep(line);
}

FRAME void leak_failed_realloc(void)
{
    void *block = keep(malloc(7777));
    errno = 0;
    CHECK(realloc(block, too_big) == NULL && errno == ENOMEM);
}

FRAME void clean_realloc_zero(void)
{
    CHECK(realloc(keep(malloc(3333)), 0) == NULL);
}

FRAME void clean_failed_calls(void)
{
    void *volatile block = malloc(too_big);
    CHECK(block == NULL && errno == ENOMEM);
    block = calloc(too_big, 4);
    CHECK(block == NULL);
    block = reallocarray(NULL, too_big, 4);
    CHECK(block == NULL);
    void *unset;
    CHECK(posix_memalign(&unset, 3, 100) == EINVAL);
}

FRAME void clean_all_forms(void)
{
    void *blocks[] = {malloc(0),    calloc(3, 5),  aligned_alloc(64, 640), memalign(64, 99),
                      valloc(5000), pvalloc(4096), strdup(text),           malloc(1 << 22)};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        free(keep(blocks[i]));
}

int main(void)
{
    static char input[] = "short\n", buffer[256];
    memset(text, 'x', sizeof text - 1);
    FILE *in = keep(fmemopen(input, 6, "r"));
    setvbuf(in, buffer, _IOFBF, sizeof buffer);
    begin();
    leak_malloc();
    leak_calloc();
    leak_realloc();
    leak_reallocarray();
    leak_posix_memalign();
    leak_aligned_alloc();
    leak_memalign();
    leak_valloc();
    leak_pvalloc();
    leak_strdup();
    leak_asprintf();
    leak_getline(in);
    leak_failed_realloc();
    clean_failed_calls();
    clean_all_forms();
    clean_realloc_zero();
    return finish();
}
