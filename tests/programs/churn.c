// For each newline: two threads allocate and free far more than the pipe holds, through many stacks,
// and then one block is leaked.
// usage: churn [BLOCKS-PER-THREAD]
#include "target.h"

#include <pthread.h>

static unsigned long blocks = 200000;

FRAME void leak_after_churn(void)
{
    keep(malloc(9999));
}

FRAME void *allocate_below(unsigned depth, size_t size)
{
    return keep(depth ? allocate_below(depth - 1, size) : malloc(size));
}

static void *churn(void *unused)
{
    for (unsigned i = 0; i < blocks; i++)
        free(allocate_below(i % 16, 1 + i % 500));
    return unused;
}

int main(int argc, char **argv)
{
    char byte;
    if (argc > 1)
        blocks = strtoul(argv[1], NULL, 10);
    say("ready\n");
    while (read(0, &byte, 1) == 1 && byte == '\n') {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, churn, NULL) == 0);
        churn(NULL);
        CHECK(pthread_join(thread, NULL) == 0);
        leak_after_churn();
        say("done\n");
    }
    return 0;
}
