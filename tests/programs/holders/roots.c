// Each kind of variable is a root by its name, and weaker pointers to the same blocks hold nothing.
// build: gcc -O2 -g -pthread
// build: clang -O0 -g -pthread
// path: remember()::seen;[*] 10
// path: per_thread;text 2
// path: serve();local;items;[*];text 20
// path: owner;text 1
// path: [unreachable] 3
// most-lines: 40
#include "target.h"
#include <pthread.h>

struct item {
    long number;
    char *text;
};

struct table {
    size_t count;
    struct item *items;
};

__thread struct item per_thread;
struct item owner;
uintptr_t as_number;
static pthread_barrier_t filled;

static char *text(void)
{
    return keep(calloc(1, 1000));
}

__attribute__((noinline)) static void remember(int i)
{
    static char *volatile seen[10];
    seen[i] = text();
}

static void *other_thread(void *unused)
{
    per_thread.text = text();
    pthread_barrier_wait(&filled);
    pthread_barrier_wait(&filled);
    return unused;
}

static void *lose(void *unused)
{
    for (int i = 0; i < 3; i++)
        text();
    return unused;
}

__attribute__((noinline)) static int serve(void)
{
    struct table local = {20, keep(calloc(20, sizeof(struct item)))};
    struct item copy = owner;
    for (size_t i = 0; i < local.count; i++)
        local.items[i].text = text();
    keep(&local);
    keep(&copy);
    int status = finish();
    keep(&local);
    return status;
}

int main(void)
{
    pthread_t thread;
    begin();
    for (int i = 0; i < 10; i++)
        remember(i);
    per_thread.text = text();
    as_number = (uintptr_t)(owner.text = text());
    pthread_barrier_init(&filled, NULL, 2);
    CHECK(pthread_create(&thread, NULL, other_thread, NULL) == 0);
    pthread_barrier_wait(&filled);
    CHECK(pthread_create(&thread, NULL, lose, NULL) == 0 && pthread_join(thread, NULL) == 0);
    _exit(serve());
}
