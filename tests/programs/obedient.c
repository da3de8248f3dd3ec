// A service that does what each line says, and then answers "done":
//   leak         leaks 1000 bytes
//   churn COUNT  allocates and frees so many blocks
//   worker       forks a worker, which leaks 777 bytes, says its pid and stays
//   orphan       does that through a child that ends
//   brief COUNT  forks so many workers, one after another, which leak and end
//   spawn PATH   starts a program that stays, and says its pid
//   run PATH     runs a program to its end
//   exec PATH    becomes a program
//   name NAME    takes another name
//   exit STATUS
#include "target.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

FRAME void leak_in_service(void)
{
    keep(malloc(1000));
}

FRAME void leak_in_worker(void)
{
    keep(malloc(777));
}

FRAME void churn(int count)
{
    while (count--) {
        void *volatile block = malloc(24);
        free(block);
    }
}

static void say_pid(pid_t pid)
{
    char text[40];
    snprintf(text, sizeof text, "pid %d\n", pid);
    say(text);
}

static void fork_worker(void)
{
    int ends[2];
    CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        leak_in_worker();
        say_pid(getpid());
        close(ends[1]);
        for (;;)
            pause();
    }
    close(ends[1]);
    CHECK(read(ends[0], &(char){0}, 1) == 0 && close(ends[0]) == 0);
}

static void run_in_child(void (*function)(void))
{
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        function();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static pid_t spawn(char *path, char *argument)
{
    pid_t child;
    CHECK(posix_spawn(&child, path, NULL, NULL, (char *[]){path, argument, NULL}, environ) == 0);
    return child;
}

static void obey(const char *command, char *argument)
{
    int status = -1;
    if (strcmp(command, "leak") == 0)
        leak_in_service();
    else if (strcmp(command, "churn") == 0)
        churn(atoi(argument));
    else if (strcmp(command, "worker") == 0)
        fork_worker();
    else if (strcmp(command, "orphan") == 0)
        run_in_child(fork_worker);
    else if (strcmp(command, "brief") == 0)
        for (int count = atoi(argument); count; count--)
            run_in_child(leak_in_worker);
    else if (strcmp(command, "spawn") == 0)
        say_pid(spawn(argument, "stay"));
    else if (strcmp(command, "run") == 0)
        CHECK(waitpid(spawn(argument, "end"), &status, 0) > 0 && status == 0);
    else if (strcmp(command, "exec") == 0)
        CHECK(execl(argument, argument, NULL) == 0);
    else if (strcmp(command, "name") == 0)
        CHECK(prctl(PR_SET_NAME, argument) == 0);
    else
        exit(atoi(argument));
}

static void read_line(char *line, size_t size)
{
    for (size_t length = 0;; length++) {
        CHECK(length < size);
        if (read(0, line + length, 1) != 1)
            exit(0);
        if (line[length] == '\n') {
            line[length] = '\0';
            return;
        }
    }
}

int main(int argc, char **argv)
{
    while (argc > 1 && strcmp(argv[1], "stay") == 0)
        pause();
    if (argc > 1)
        return 0;
    char line[4200];
    for (say("ready\n");; say("done\n")) {
        read_line(line, sizeof line);
        char *argument = line;
        const char *command = strsep(&argument, " ");
        obey(command, argument);
    }
}
