// A Redis module with one command, SHOP.PRICE. LEAK names the leak to plant, if any. Debian ships no header
// for modules, so this looks up the few functions that it needs.
#include <stdlib.h>
#include <string.h>

typedef int command_function(void *context, void **arguments, int count);

static void *(*allocate)(size_t size);
static void (*release)(void *block);
static void *(*create_string)(void *context, const char *text, size_t size);
static int (*reply)(void *context, long long value);
static const char *leak;
static void *volatile last;
static struct receipt {
    struct receipt *older;
    char text[4992];
} *volatile receipts;

static void keep(struct receipt *receipt)
{
    *receipt = (struct receipt){receipts};
    receipts = receipt;
}

// What Redis's own allocator gives out counts towards maxmemory, so there a leak only evicts more keys.
static void plant(long long number)
{
    static const char note[4000];
    if (!strcmp(leak, "malloc"))
        last = memset(malloc(5000), 1, 5000); // leak: malloc
    else if (!strcmp(leak, "counted"))
        last = memset(allocate(5000), 1, 5000); // leak: counted
    else if (!strcmp(leak, "string"))
        last = create_string(NULL, note, sizeof note); // leak: string
    else if (!strcmp(leak, "kept"))
        keep(allocate(sizeof *receipts)); // leak: kept
    else if (!strcmp(leak, "slow") && number % 20 == 0)
        last = memset(allocate(200), 1, 200); // leak: slow
}

static int price(void *context, void **arguments, int count)
{
    static long long calls;
    (void)arguments;
    release(allocate(300));
    plant(++calls);
    return reply(context, count);
}

int RedisModule_OnLoad(void *context, void **arguments, int count)
{
    int (*find)(const char *name, void *place) = *(void **)context;
    void (*name_module)(void *context, const char *name, int version, int api_version);
    int (*create_command)(void *context, const char *name, command_function *function, const char *flags,
                          int first_key, int last_key, int key_step);
    (void)arguments, (void)count;
    leak = getenv("LEAK") ?: "";
    if (find("RedisModule_Alloc", &allocate) || find("RedisModule_Free", &release) ||
        find("RedisModule_CreateString", &create_string) || find("RedisModule_ReplyWithLongLong", &reply) ||
        find("RedisModule_SetModuleAttribs", &name_module) ||
        find("RedisModule_CreateCommand", &create_command))
        return 1;
    name_module(context, "shop", 1, 1);
    return create_command(context, "shop.price", price, "", 0, 0, 0);
}
