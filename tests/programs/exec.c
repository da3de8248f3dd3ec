// usage: exec execvp|fexecve|execveat|thread PROGRAM
// After the first line, makes an exec that fails, allocates, and then becomes PROGRAM.
#include "target.h"

#include <fcntl.h>
#include <pthread.h>

FRAME void after_failed_exec(void)
{
    keep(malloc(555));
}

static void *exec_from_thread(void *arguments)
{
    execvp(*(char **)arguments, arguments);
    _exit(1);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    CHECK(argc == 3);
    begin();
    CHECK(execl("/no/such/program", "none", NULL) == -1 && errno == ENOENT);
    CHECK(execl("/", "folder", NULL) == -1 && errno == EACCES);
    after_failed_exec();
    if (strcmp(argv[1], "fexecve") == 0)
        fexecve(open(argv[2], O_RDONLY | O_CLOEXEC), argv + 2, environ);
    else if (strcmp(argv[1], "execveat") == 0)
        execveat(open("/", O_PATH | O_CLOEXEC), argv[2] + 1, argv + 2, environ, 0);
    else if (strcmp(argv[1], "thread") == 0 && pthread_create(&thread, NULL, exec_from_thread, argv + 2) == 0)
        pthread_join(thread, NULL);
    else
        execvp(argv[2], argv + 2);
    return 1;
}
