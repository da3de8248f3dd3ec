// usage: unsafe_place handler|callback|coroutine|write [PROGRAM]
// Until the first line, its only thread waits where it must not be borrowed.
// With PROGRAM, it becomes that from within the handler.
#include "target.h"

#include <link.h>
#include <signal.h>
#include <ucontext.h>

static char **next_program;

static void wait_in_handler(int number)
{
    (void)number;
    begin();
    if (*next_program)
        execv(*next_program, next_program);
}

static int wait_in_callback(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)module, (void)size, (void)unused;
    begin();
    return 1;
}

static void wait_in_coroutine(void)
{
    static char stack[65536];
    ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){stack, 0, sizeof stack};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, begin, 0);
    CHECK(swapcontext(&caller, &coroutine) == 0);
}

static void wait_in_write(void)
{
    static char bytes[1 << 20];
    int ends[2];
    CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        struct pollfd filled = {ends[0], POLLIN, 0};
        close(ends[1]);
        poll(&filled, 1, -1);
        begin();
        while (read(ends[0], bytes, sizeof bytes) > 0)
            continue;
        _exit(0);
    }
    CHECK(write(ends[1], bytes, sizeof bytes) == sizeof bytes);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    next_program = argv + 2;
    signal(SIGUSR1, wait_in_handler);
    if (strcmp(argv[1], "handler") == 0)
        raise(SIGUSR1);
    else if (strcmp(argv[1], "callback") == 0)
        dl_iterate_phdr(wait_in_callback, NULL);
    else if (strcmp(argv[1], "coroutine") == 0)
        wait_in_coroutine();
    else
        wait_in_write();
    return finish();
}
