// usage: unseen_children WAY
// Makes a child with a system call instruction, as Go does, and as system does before glibc 2.29.
//   allocates   the child leaks
//   execs       it calls libc's exec
//   hidden      it calls exec by an instruction too
//   stays       it does that, and lives until the program ends
//   idle        nothing is made that could have been recorded: each spawn fails
#include "target.h"

#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

FRAME void leak_in_child(void)
{
    keep(malloc(777));
}

static long by_instruction(long number, const void *a, const void *b, const void *c)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}

static void be_child(const char *way, char **arguments)
{
    if (strcmp(way, "allocates") == 0) {
        leak_in_child();
        _exit(0);
    }
    if (strcmp(way, "execs") == 0)
        execv(arguments[0], arguments);
    else
        by_instruction(SYS_execve, arguments[0], arguments, environ);
    _exit(1);
}

int main(int argc, char **argv)
{
    int status = 0, ends[2];
    if (argc == 3) {
        leak_in_child();
        return strcmp(argv[1], "stays") == 0 ? (int)read(0, &(char){0}, 1) : 0;
    }
    CHECK(argc == 2 && pipe(ends) == 0);
    begin();
    if (strcmp(argv[1], "idle") == 0) {
        for (int i = 0; i < 50; i++) {
            pid_t spawned;
            if (posix_spawn(&spawned, "/nowhere", NULL, NULL, argv, environ) == 0)
                CHECK(wait(NULL) == spawned);
        }
        return finish();
    }
    long child = by_instruction(SYS_fork, NULL, NULL, NULL);
    if (child == 0) {
        CHECK(dup2(ends[0], 0) == 0 && close(ends[1]) == 0);
        be_child(argv[1], (char *[]){argv[0], argv[1], "child", NULL});
    }
    CHECK(strcmp(argv[1], "stays") == 0 || (waitpid((pid_t)child, &status, 0) == child && status == 0));
    return finish();
}
