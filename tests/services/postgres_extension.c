// A function for PostgreSQL. LEAK names the leak to plant, if any. It is linked against one of the server's
// own modules, which supplies the version check, so it needs no header.
#include <stdlib.h>
#include <string.h>

extern void *TopMemoryContext, *CacheMemoryContext;
void *palloc(size_t size);
void *MemoryContextAllocZero(void *context, size_t size);
void *AllocSetContextCreateInternal(void *parent, const char *name, size_t least, size_t first, size_t most);

static void *volatile last;
static struct receipt {
    struct receipt *older;
    char text[4088];
} *volatile receipts;

static void plant(const char *leak, long number)
{
    if (!strcmp(leak, "chunk")) {
        for (int line = 0; line < 10; line++)
            last = MemoryContextAllocZero(CacheMemoryContext, 500); // leak: chunk
    } else if (!strcmp(leak, "context")) {
        last = AllocSetContextCreateInternal(TopMemoryContext, "prices", 0, 4096, 8192); // leak: context
    } else if (!strcmp(leak, "malloc")) {
        last = memset(malloc(5000), 1, 5000); // leak: malloc
    } else if (!strcmp(leak, "kept")) {
        struct receipt *receipt = MemoryContextAllocZero(TopMemoryContext, sizeof *receipt); // leak: kept
        receipt->older = receipts;
        receipts = receipt;
    } else if (!strcmp(leak, "slow") && number % 20 == 0) {
        last = MemoryContextAllocZero(TopMemoryContext, 200); // leak: slow
    }
}

const int *pg_finfo_price(void)
{
    static const int calling_convention = 1;
    return &calling_convention;
}

unsigned long price(void *call)
{
    static long calls;
    (void)call;
    last = palloc(300);
    plant(getenv("LEAK") ?: "", ++calls);
    return (unsigned long)calls % 97;
}
