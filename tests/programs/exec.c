// usage: exec execvp|fexecve|execveat|thread|syscall|proc|instruction PROGRAM [ARGUMENT...]
// After the first line, makes an exec that fails, allocates, and then becomes PROGRAM.
#include "target.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>

FRAME void after_failed_exec(void)
{
    keep(malloc(555));
}

static void *exec_from_thread(void *arguments)
{
    execvp(*(char **)arguments, arguments);
    _exit(1);
}

// The path leads to the program only in this process.
static void exec_through_proc(char **arguments)
{
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", open(*arguments, O_RDONLY | O_CLOEXEC));
    execv(path, arguments);
}

static void exec_without_libc(char **arguments)
{
    long number = SYS_execve;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(*arguments), "S"(arguments), "d"(environ)
                     : "rcx", "r11", "memory");
}

int main(int argc, char **argv)
{
    pthread_t thread;
    CHECK(argc >= 3);
    begin();
    CHECK(execl("/no/such/program", "none", NULL) == -1 && errno == ENOENT);
    CHECK(execl("/", "folder", NULL) == -1 && errno == EACCES);
    after_failed_exec();
    if (strcmp(argv[1], "fexecve") == 0)
        fexecve(open(argv[2], O_RDONLY | O_CLOEXEC), argv + 2, environ);
#if __GLIBC_PREREQ(2, 34)
    else if (strcmp(argv[1], "execveat") == 0)
        execveat(open("/", O_PATH | O_CLOEXEC), argv[2] + 1, argv + 2, environ, 0);
#endif
    else if (strcmp(argv[1], "thread") == 0 && pthread_create(&thread, NULL, exec_from_thread, argv + 2) == 0)
        pthread_join(thread, NULL);
    else if (strcmp(argv[1], "syscall") == 0)
        syscall(SYS_execve, argv[2], argv + 2, environ);
    else if (strcmp(argv[1], "proc") == 0)
        exec_through_proc(argv + 2);
    else if (strcmp(argv[1], "instruction") == 0)
        exec_without_libc(argv + 2);
    else
        execvp(argv[2], argv + 2);
    return 1;
}
