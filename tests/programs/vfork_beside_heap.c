// A large heap, and a second thread that stays in vfork until a line comes, and then says "done".
#include "target.h"

#include <pthread.h>

static void *wait_in_vfork(void *unused)
{
    // NOLINTBEGIN(clang-analyzer-unix.Vfork,clang-analyzer-security.insecureAPI.vfork)
    if (vfork() == 0) {
        begin();
        _exit(0);
    }
    // NOLINTEND(clang-analyzer-unix.Vfork,clang-analyzer-security.insecureAPI.vfork)
    say("done\n");
    return unused;
}

int main(void)
{
    pthread_t thread;
    for (int i = 0; i < 3000000; i++)
        keep(malloc(32));
    CHECK(pthread_create(&thread, NULL, wait_in_vfork, NULL) == 0);
    for (;;)
        pause();
}
