#include "share/util/memory.h"

#include "machine.h"
#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { WORTH_HUGE_PAGES = 256 << 10 };

int out_of_memory_status = 2;

static void *checked(void *block)
{
    if (block)
        return block;
    fprintf(stderr, "%s: out of memory; free some, or raise this process's limit\n",
            program_invocation_short_name);
    _exit(out_of_memory_status);
}

void *must_calloc(size_t count, size_t size)
{
    return checked(calloc(MAXIMUM(count, 1), size));
}

void *must_reallocarray(void *block, size_t count, size_t size)
{
    return checked(reallocarray(block, MAXIMUM(count, 1), size));
}

char *must_strndup(const char *text, size_t limit)
{
    return checked(strndup(limit ? text : "", limit));
}

char *must_strdup(const char *text)
{
    return checked(strdup(text));
}

char *must_asprintf(const char *format, ...)
{
    va_list arguments;
    char *text;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}

void *table_memory_new(size_t size)
{
    if (size < WORTH_HUGE_PAGES)
        return must_calloc(1, size);
    size = ROUND_UP(size, MACHINE_HUGE_PAGE_SIZE);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    checked(memory == MAP_FAILED ? NULL : memory);
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

void table_memory_free(void *memory, size_t size)
{
    if (size < WORTH_HUGE_PAGES)
        free(memory);
    else
        munmap(memory, ROUND_UP(size, MACHINE_HUGE_PAGE_SIZE));
}

// The advice covers the block's whole mapping, since realloc could not move one that has been split.
void *with_huge_pages(void *block)
{
    size_t size = malloc_usable_size(block), before = (uintptr_t)block % (size_t)getpagesize();
    if (size >= WORTH_HUGE_PAGES)
        madvise((char *)block - before, before + size, MADV_HUGEPAGE);
    return block;
}

void *vector_grown(void *items, size_t *capacity, size_t wanted, size_t item_size)
{
    *capacity = MAXIMUM(wanted, *capacity * 2 + 8);
    return must_reallocarray(items, *capacity, item_size);
}
