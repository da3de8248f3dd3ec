// Runs the functions that test_allocators.py generates, each of which makes one call of an allocator.
#include "target.h"

#include <wchar.h>

#ifdef CALLERS
struct sized {
    void *block;
    size_t size;
};

// mimalloc need not replace malloc.
extern void *mi_malloc(size_t size) __attribute__((weak));
extern void *mi_aligned_alloc(size_t alignment, size_t size) __attribute__((weak));
extern void *mi_heap_new(void) __attribute__((weak));
extern void *mi_theap_get_default(void) __attribute__((weak));

// Each of these strings takes SIZE bytes, the path even when it is resolved.
static char text[SIZE], path[SIZE];
static uint16_t shorts[SIZE / 2];
static wchar_t wide[SIZE / 4];
static void *heap, *theap;
static size_t spare;

static void *make(size_t size)
{
    return size ? keep((mi_malloc ? mi_malloc : malloc)(size)) : NULL;
}

static void *make_aligned(size_t size)
{
    return keep((mi_aligned_alloc ? mi_aligned_alloc : aligned_alloc)(64, size));
}

#include "callers.h"

#include <sys/stat.h>

static void make_path(void)
{
    CHECK(getcwd(path, sizeof path));
    for (size_t length = strlen(path); length < SIZE - 1; length = strlen(path)) {
        size_t left = SIZE - 2 - length;
        path[length] = '/';
        memset(path + length + 1, 'd', left > 200 ? 100 : left);
        CHECK(mkdir(path, 0700) == 0 || errno == EEXIST);
    }
}

int main(void)
{
    memset(text, 'x', SIZE - 1);
    memset(shorts, 'x', SIZE - 2);
    memset(wide, 'x', SIZE - 4);
    make_path();
    static char variable[SIZE + 5] = "TEXT=", *variables[] = {variable, NULL};
    memcpy(variable + 5, text, SIZE);
    environ = variables;
    heap = mi_heap_new ? mi_heap_new() : NULL;
    theap = mi_theap_get_default ? mi_theap_get_default() : NULL;
    begin();
    for (int i = 0; i < CALLS; i++)
        call_all();
    return finish();
}
#endif
