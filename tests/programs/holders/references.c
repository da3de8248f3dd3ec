// Pointers that only refer to something hold nothing: those back to a central object, those to one part of an
// array or a pool, and those of an inner frame. What is really shared still names each holder.
// build: gcc -O2 -g
// path: server;database;page 1
// path: server;slots;[*];text 100
// path: pool;text 1
// path: table;[*] 100
// path: entries;[*] 8
// path: first + second 1
// path: other + pair.(left + right) 1
// path: outer();owned;text 1
// most-lines: 40
#include "target.h"

struct database {
    char *page;
};

struct item {
    char *text;
    char name[56];
};

struct client {
    struct client *next;
    struct database *database;
    struct item *slot;
};

struct {
    struct database *database;
    struct item *slots;
} server;

struct client *clients;

struct item *pool, *in_pool;

// A link with its lowest bit set leads to a bare value, as in Redis's tables.
struct link {
    struct link *next;
    char *key;
} * table[100];

// The pointers lie after a header, and the entries are as large as two headers.
struct header {
    struct header *next;
    int hash;
} * entries;

struct holder {
    char *text;
} * first, *second;

struct {
    char *left, *right;
} pair;
char *other;

static void *block(size_t size)
{
    return keep(calloc(1, size));
}

static void connect_clients(void)
{
    server.database = block(sizeof *server.database);
    server.database->page = block(1000);
    server.slots = block(100 * sizeof *server.slots);
    for (int i = 0; i < 100; i++)
        server.slots[i].text = block(1000);
    for (int i = 1; i < 10; i++) {
        struct client *client = block(sizeof *client);
        *client = (struct client){clients, server.database, &server.slots[i]};
        clients = client;
    }
}

static void fill_tables(void)
{
    for (int i = 0; i < 100; i++) {
        char **value = block(2 * sizeof *value);
        struct link *bare = (struct link *)((char *)value + 1);
        value[1] = block(1000);
        table[i] = i % 2 ? bare : block(sizeof *bare);
        if (i % 2 == 0)
            table[i]->next = bare;
    }
    entries = block(16 * sizeof *entries);
    for (int i = 0; i < 8; i++)
        ((char **)entries)[4 * i + 3] = block(1000);
}

__attribute__((noinline)) static int inner(struct item *item)
{
    struct item borrowed = *item;
    keep(&borrowed);
    int status = finish();
    keep(&borrowed);
    return status;
}

__attribute__((noinline)) static int outer(void)
{
    struct item owned = {block(1000)};
    int status = inner(keep(&owned));
    keep(&owned);
    return status;
}

int main(void)
{
    begin();
    connect_clients();
    fill_tables();
    pool = block(3 * sizeof *pool / 2);
    pool->text = block(1000);
    in_pool = pool + 1;
    first = block(sizeof *first);
    second = block(sizeof *second);
    first->text = second->text = block(1000);
    other = pair.left = pair.right = block(1000);
    _exit(outer());
}
