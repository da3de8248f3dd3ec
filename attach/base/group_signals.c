#include "attach/base/group_signals.h"

#include "attach/base/reader_process.h"
#include "attach/base/signals.h"
#include "share/util/memory.h"

#include <poll.h>
#include <sys/socket.h>

enum { TICK_MS = 10 };

static bool receive_answer(const struct group_signals *group)
{
    bool answer = false;
    while (poll(&(struct pollfd){group->socket, POLLIN}, 1, TICK_MS) == 0)
        signals_wake_child(group->witness);
    return recv(group->socket, &answer, sizeof answer, 0) == sizeof answer && answer;
}

bool group_signals_init(struct group_signals *group, const char *reader, struct error *error)
{
    AUTO_CLOSE int its = -1;
    *group = (struct group_signals){0, -1};
    if (!reader_make_sockets(&group->socket, &its, error))
        return false;
    // By another name, so that a kill of every "memattach" does not pass for one of the group.
    group->witness =
        reader_spawn(&(struct reader_command){reader, "witness", &its, 1, .name = "signal-witness"}, error);
    return group->witness != 0;
}

void group_signals_deinit(struct group_signals *group)
{
    close_fd_at(&group->socket);
}

bool group_signals_had(const struct group_signals *group, int number)
{
    return group->witness && send(group->socket, &number, sizeof number, MSG_NOSIGNAL) == sizeof number &&
           receive_answer(group);
}
