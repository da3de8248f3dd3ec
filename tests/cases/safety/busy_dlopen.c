// Until the first line, the main thread loads and unloads a library while a
// second thread allocates inside a dl_iterate_phdr callback and a third outside.
// With ALONE there is only the main thread.
// build: gcc -O2 -g -pthread -DALONE
// build: gcc -O2 -g -pthread
// lib: libcycled.so gcc -O2 -g -shared -fPIC -DLIBRARY
// expect: leak_after_cycles 9090
// expect: clean_in_library 0
#include "target.h"

#ifdef LIBRARY
FRAME void clean_in_library(void)
{
    free(keep(malloc(333)));
}
#else
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

static _Atomic int stop;

FRAME void leak_after_cycles(void)
{
    keep(malloc(9090));
}

static int copy_name(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)size, (void)unused;
    free(keep(strdup(module->dlpi_name)));
    return 0;
}

static void *companion(void *walks_modules)
{
    while (!stop) {
        if (walks_modules)
            dl_iterate_phdr(copy_name, NULL);
        free(keep(malloc(80)));
        usleep(50);
    }
    return NULL;
}

int main(void)
{
#ifdef ALONE
    const int companions = 0;
#else
    const int companions = 2;
#endif
    pthread_t threads[2];
    char *path = beside_program("libcycled.so");
    for (int i = 0; i < companions; i++)
        CHECK(pthread_create(&threads[i], NULL, companion, i ? path : NULL) == 0);
    say("ready\n");
    do {
        void *library = keep(dlopen(path, RTLD_NOW));
        ((void (*)(void))keep(dlsym(library, "clean_in_library")))();
        CHECK(dlclose(library) == 0);
    } while (!line_pending());
    wait_line();
    stop = 1;
    for (int i = 0; i < companions; i++)
        pthread_join(threads[i], NULL);
    leak_after_cycles();
    return finish();
}
#endif
