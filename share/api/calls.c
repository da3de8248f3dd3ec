// Provides the macros of memattach.h as functions, so that a foreign function interface can call them.
#include "share/include/memattach.h"

void(memattach_alloc)(const char *source, const void *pool, const void *block, size_t size)
{
    memattach_alloc(source, pool, block, size);
}

void(memattach_realloc)(const char *source, const void *pool, const void *old_block, const void *block,
                        size_t size)
{
    memattach_realloc(source, pool, old_block, block, size);
}

void(memattach_free)(const char *source, const void *block)
{
    memattach_free(source, block);
}

void(memattach_reset)(const char *source, const void *pool)
{
    memattach_reset(source, pool);
}

void(memattach_pause)(void)
{
    memattach_pause();
}

void(memattach_resume)(void)
{
    memattach_resume();
}

void(memattach_mark)(const char *name)
{
    memattach_mark(name);
}
