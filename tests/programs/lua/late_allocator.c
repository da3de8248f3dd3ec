// A module that memattach takes for an allocator.
#include <stdlib.h>

void *je_malloc(size_t size)
{
    return malloc(size);
}

void je_free(void *block)
{
    free(block);
}
