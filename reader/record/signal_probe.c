#include "reader/record/signal_probe.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/socket.h>

// The kernel signals a group's newest members first, so the signal is pending here before memattach asks. A
// service manager, however, signals one process after another, starting with memattach, so its signals get a
// short wait.
static bool take_signal(int number)
{
    enum { UNIT_STOP_NS = 20000000 };
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    bool may_end_unit = number == SIGTERM || number == SIGINT || number == SIGQUIT;
    return sigtimedwait(&only, NULL, &(struct timespec){0, may_end_unit ? UNIT_STOP_NS : 0}) == number;
}

int signal_probe_main(int socket)
{
    prctl(PR_SET_NAME, program_invocation_short_name);
    for (int number; recv(socket, &number, sizeof number, 0) == sizeof number;) {
        bool had_it = take_signal(number);
        send(socket, &had_it, sizeof had_it, MSG_NOSIGNAL);
    }
    return 0;
}
