// requests NAMER COUNT: for each line, serves that many requests, each on a thread of its own that leaks 1000
// bytes. The thread is named by its "self", by "prctl" after it has allocated, by its "parent", by
// "inheritance", or by itself with a "number".
#include "target.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>

static const char *namer;
static sem_t has_begun, is_named;

FRAME void *allocate_below(unsigned depth)
{
    return keep(depth ? allocate_below(depth - 1) : malloc(32));
}

static void *serve(void *number)
{
    char name[16] = "request";
    if (strcmp(namer, "number") == 0)
        snprintf(name, sizeof name, "request-%u", (unsigned)(uintptr_t)number % 1000000);
    if (strcmp(namer, "self") == 0 || strcmp(namer, "number") == 0)
        CHECK(pthread_setname_np(pthread_self(), name) == 0);
    for (unsigned depth = 0; depth < 50; depth++)
        free(allocate_below(depth));
    if (strcmp(namer, "prctl") == 0)
        CHECK(prctl(PR_SET_NAME, name) == 0);
    if (strcmp(namer, "parent") == 0)
        CHECK(sem_post(&has_begun) == 0 && sem_wait(&is_named) == 0);
    return keep(malloc(1000));
}

static void *accept_requests(void *count)
{
    static uintptr_t number;
    for (uintptr_t end = number + (uintptr_t)count; number < end; number++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, serve, (void *)number) == 0);
        if (strcmp(namer, "parent") == 0)
            CHECK(sem_wait(&has_begun) == 0 && pthread_setname_np(thread, "request") == 0 &&
                  sem_post(&is_named) == 0);
        CHECK(pthread_join(thread, NULL) == 0);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    char byte;
    CHECK(argc == 3 && sem_init(&has_begun, 0, 0) == 0 && sem_init(&is_named, 0, 0) == 0);
    namer = argv[1];
    if (strcmp(namer, "inheritance") == 0)
        CHECK(prctl(PR_SET_NAME, "request") == 0);
    say("ready\n");
    while (read(0, &byte, 1) == 1) {
        accept_requests((void *)strtoul(argv[2], NULL, 10));
        say("done\n");
    }
    return 0;
}
