// Looks like a PostgreSQL server of the future, whose contexts may be anything.
#include "target.h"

static void *const unknown_layout[16];
const void *TopMemoryContext = unknown_layout;
const char version_text[] = "postgres (PostgreSQL) 19devel\n";

FRAME void *AllocSetContextCreateInternal(size_t size)
{
    return memset(keep(malloc(size)), 0xff, size);
}

int main(void)
{
    begin();
    keep(AllocSetContextCreateInternal(500));
    return finish();
}
