// usage: family alone|followed fork|raw|vfork|spawn|system...
// Starts one child in each of these ways. Each leaks, and if it is "alone" checks that nothing of
// memattach has come with it.
#include "target.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

FRAME void leak_in_parent(void)
{
    keep(malloc(1000));
}
FRAME void leak_in_child(void)
{
    keep(malloc(777));
}

static int be_child(const char *company)
{
    leak_in_child();
    CHECK(!getenv("LD_PRELOAD") && !getenv("MEMATTACH_JOIN"));
    if (strcmp(company, "alone") == 0) {
        static char maps[1 << 16];
        for (int fd = 3; fd < 2048; fd++)
            CHECK(fcntl(fd, F_GETFD) == -1);
        int fd = open("/proc/self/maps", O_RDONLY);
        for (ssize_t got = 1, size = 0; got > 0; size += got)
            got = read(fd, maps + size, sizeof maps - 1 - (size_t)size);
        CHECK(strstr(maps, "[stack]") && !strstr(maps, "memfd:memattach"));
    }
    return 0;
}

static int status_of_child(const char *kind, char **child_arguments)
{
    char command[4200];
    pid_t child = -1;
    int status = -1;
    snprintf(command, sizeof command, "exec %s child %s", child_arguments[0], child_arguments[2]);
    if (strcmp(kind, "system") == 0)
        return system(command);
    if (strcmp(kind, "fork") == 0 && (child = fork()) == 0)
        _exit(be_child(child_arguments[2]));
    // No fork handler runs here, so the descriptor stays until the exec; but nothing is recorded.
    if (strcmp(kind, "raw") == 0 && (child = (pid_t)syscall(SYS_fork)) == 0) {
        leak_in_child();
        execv(child_arguments[0], child_arguments);
        _exit(1);
    }
    if (strcmp(kind, "vfork") == 0) {
        pid_t started = vfork();
        if (started == 0) {
            execv(child_arguments[0], child_arguments);
            _exit(1);
        }
        child = started;
    }
    if (strcmp(kind, "spawn") == 0)
        CHECK(posix_spawn(&child, child_arguments[0], NULL, NULL, child_arguments, environ) == 0);
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

int main(int argc, char **argv)
{
    CHECK(argc >= 3);
    if (strcmp(argv[1], "child") == 0)
        return be_child(argv[2]);
    begin();
    for (int i = 2; i < argc; i++) {
        CHECK(status_of_child(argv[i], (char *[]){argv[0], "child", argv[1], NULL}) == 0);
        leak_in_parent();
    }
    return finish();
}
