// Depends on the dynamic loader's state until it is released. The result counts what went wrong.
#include "state.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/wait.h>

enum { HUNG_AFTER_S = 20 };

static pthread_mutex_t log_mutex = PTHREAD_MUTEX_INITIALIZER;
static int ends[2];

static bool load_and_unload(void)
{
    void *library = dlopen("libm.so.6", RTLD_NOW);
    return library && dlsym(library, "cos") && dlclose(library) == 0;
}

static long in_dlopen_loop(void)
{
    long wrong = 0;
    while (!shared->released) {
        wrong += !load_and_unload();
        // Without a moment in its own code, the search for a safe point would be a matter of luck.
        for (volatile int i = 0; i < 100000; i++)
            ;
    }
    return wrong;
}

// The program itself never enters the loader, so each child must find it unlocked and consistent.
static long in_fork_loop(void)
{
    long wrong = 0;
    while (!shared->released) {
        int status = 0;
        pid_t child = fork();
        if (child == 0) {
            alarm(HUNG_AFTER_S);
            _exit(!load_and_unload());
        }
        wrong += waitpid(child, &status, 0) != child || status != 0;
    }
    return wrong;
}

static int log_module(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)module, (void)size, (void)unused;
    CHECK(pthread_mutex_lock(&log_mutex) == 0 && pthread_mutex_unlock(&log_mutex) == 0);
    return 1;
}

static void *list_modules(void *unused)
{
    for (unsigned seed = 1; !shared->released; usleep(rand_r(&seed) % 6000))
        dl_iterate_phdr(log_module, NULL);
    return unused;
}

// A dlopen by this thread would wait for the other's callback, which waits for this thread.
static long in_mutex_that_a_callback_takes(void)
{
    pthread_t lister;
    long wrong = 0;
    CHECK(pthread_create(&lister, NULL, list_modules, NULL) == 0);
    while (!shared->released) {
        CHECK(pthread_mutex_lock(&log_mutex) == 0);
        wrong += usleep(2000) != 0;
        CHECK(pthread_mutex_unlock(&log_mutex) == 0);
        wrong += usleep(100) != 0;
    }
    CHECK(pthread_join(lister, NULL) == 0);
    return wrong;
}

static void fail_to_load(void)
{
    CHECK(pipe(ends) == 0 && dlopen("absent-plugin.so", RTLD_NOW) == NULL);
}

// The text that dlerror() gave stays valid until the thread's next call of the loader's.
static long in_wait_with_dlerror(void)
{
    const char *text = has("fetched") ? dlerror() : NULL;
    CHECK(read(ends[0], &(char){0}, 1) == 1);
    text = text ? text : dlerror();
    errno = 0;
    return !text || !strstr(text, "absent-plugin.so: cannot open") || dlerror();
}

static void end_wait(void)
{
    CHECK(write(ends[1], "x", 1) == 1);
}

int main(int argc, char **argv)
{
    static const struct state states[] = {
        {"dlopen_loop", NULL, in_dlopen_loop},
        {"fork_loop", NULL, in_fork_loop},
        {"phdr_callback", NULL, in_mutex_that_a_callback_takes},
        {"dlerror", fail_to_load, in_wait_with_dlerror, end_wait},
    };
    CHECK(argc > 1);
    return enter_state(argv, states, COUNT(states));
}
