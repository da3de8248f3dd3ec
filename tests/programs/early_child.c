// usage: early_child ALLOCATIONS
// Forks a child, which says its pid, waits for a line, makes a reserved page writable, allocates that often,
// leaks and exits with 7.
#include "target.h"

#include <sys/mman.h>
#include <sys/wait.h>

FRAME void leak_in_child(void)
{
    keep(malloc(777));
}

FRAME void use_reserve(void *reserve)
{
    CHECK(mprotect(reserve, 4096, PROT_READ | PROT_WRITE) == 0);
}

int main(int argc, char **argv)
{
    int status = 0;
    void *reserve = mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(argc == 2 && reserve != MAP_FAILED);
    begin();
    if (fork() == 0) {
        CHECK(dprintf(1, "child %d\n", getpid()) > 0 && read(0, &(char){0}, 1) == 1);
        use_reserve(reserve);
        for (long left = strtol(argv[1], NULL, 10); left > 0; left--)
            free(keep(malloc(10)));
        leak_in_child();
        _exit(7);
    }
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 7);
    return finish();
}
