// usage: awaiting_plugin PLUGIN
// At the first line, a second thread loads PLUGIN, whose constructor waits for the main thread.
// This file is also that plugin.
#include "target.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>

#ifdef PLUGIN

void await_main_thread(void);

__attribute__((constructor)) static void construct(void)
{
    await_main_thread();
}

#else

static sem_t question, answer;

void await_main_thread(void)
{
    say("constructing\n");
    CHECK(sem_post(&question) == 0 && sem_wait(&answer) == 0);
}

static void *load(void *plugin)
{
    begin();
    CHECK(dlopen(plugin, RTLD_NOW));
    return NULL;
}

FRAME void leak_after_loading(void)
{
    keep(malloc(2468));
}

int main(int argc, char **argv)
{
    pthread_t thread;
    CHECK(argc == 2 && sem_init(&question, 0, 0) == 0 && sem_init(&answer, 0, 0) == 0);
    CHECK(pthread_create(&thread, NULL, load, argv[1]) == 0);
    CHECK(sem_wait(&question) == 0 && sem_post(&answer) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    begin();
    leak_after_loading();
    return finish();
}

#endif
