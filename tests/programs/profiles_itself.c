// Calls libmemattach as its input says, and answers each line with "= RESULT MESSAGE".
#include "target.h"

#include <memattach.h>
#include <signal.h>
#include <sys/wait.h>

static volatile sig_atomic_t child_signals;

static void count_signal(int number)
{
    child_signals += number == SIGCHLD;
}

FRAME void leak(size_t size)
{
    keep(malloc(size));
}

static int in_child(int (*function)(void))
{
    int status = 0;
    pid_t child = fork();
    if (child == 0)
        exit(function());
    CHECK(waitpid(child, &status, 0) == child);
    return WEXITSTATUS(status);
}

static int obey(const char *command, const char *argument)
{
    if (strcmp(command, "start") == 0)
        return memattach_start(argument);
    if (strcmp(command, "stop") == 0)
        return memattach_stop();
    if (strcmp(command, "stop-in-child") == 0)
        return in_child(memattach_stop);
    if (strcmp(command, "children") == 0)
        return child_signals + (waitpid(-1, NULL, WNOHANG | __WALL) != -1);
    if (strcmp(command, "leak") == 0 && argument)
        leak(strtoul(argument, NULL, 10));
    for (int fd = 3; strcmp(command, "close") == 0 && fd < 64; fd++)
        dup2(STDOUT_FILENO, fd);
    return 0;
}

int main(void)
{
    char line[1024], answer[2048];
    signal(SIGCHLD, count_signal);
    say("ready\n");
    while (fgets(line, sizeof line, stdin) && line[0] != '\n') {
        const char *command = strtok(line, " \n");
        int result = obey(command, strtok(NULL, "\n"));
        snprintf(answer, sizeof answer, "= %d %s\n", result, result ? memattach_error() : "");
        say(answer);
    }
    return 0;
}
