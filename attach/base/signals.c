#include "attach/base/signals.h"

#include "share/util/compiler.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

static sigset_t original_mask, cancelling;
static struct sigaction original_child_action;

static bool is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

int signals_init(bool forward_all)
{
    static const int ours[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGPIPE, SIGXFSZ};
    static const int endings[] = {SIGTERM, SIGHUP, SIGQUIT};
    sigset_t wanted, blocked;
    // A shell starts background jobs with SIGINT ignored, yet scripts still send it, so it always counts. The
    // other signals stay ignored, as under nohup.
    sigemptyset(&cancelling);
    sigaddset(&cancelling, SIGINT);
    for (size_t i = 0; i < LENGTH(endings); i++) {
        if (!is_ignored(endings[i]))
            sigaddset(&cancelling, endings[i]);
    }
    wanted = cancelling;
    if (forward_all)
        sigfillset(&wanted);
    for (size_t i = 0; i < LENGTH(ours); i++)
        sigdelset(&wanted, ours[i]);
    sigaddset(&wanted, SIGCHLD);

    blocked = wanted;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &original_child_action);
    sigprocmask(SIG_BLOCK, &blocked, &original_mask);
    return signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
}

void signals_restore(void)
{
    sigaction(SIGCHLD, &original_child_action, NULL);
    sigprocmask(SIG_SETMASK, &original_mask, NULL);
}

bool signals_is_cancelling(int number)
{
    return sigismember(&cancelling, number) == 1;
}

bool signals_cancel_pending(void)
{
    sigset_t pending;
    sigpending(&pending);
    sigandset(&pending, &pending, &cancelling);
    return !sigisemptyset(&pending);
}

void signals_hold_job_control(bool hold)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTSTP);
    sigaddset(&stops, SIGTTIN);
    sigaddset(&stops, SIGTTOU);
    sigprocmask(hold ? SIG_BLOCK : SIG_UNBLOCK, &stops, NULL);
}

void signals_wake_child(pid_t child)
{
    siginfo_t stop = {0};
    if (child && waitid(P_PID, (id_t)child, &stop, WSTOPPED | WNOHANG | WNOWAIT) == 0 && stop.si_pid)
        kill(child, SIGCONT);
}

void signals_exit_like(int status)
{
    if (!WIFSIGNALED(status))
        exit(WEXITSTATUS(status));
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, WTERMSIG(status));
    // A core dump of memattach would overwrite the program's.
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    exit(128 + WTERMSIG(status));
}
