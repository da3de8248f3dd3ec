#include "attach/live.h"

bool live_update(struct live *live, const struct supervisor *supervisor)
{
    (void)live, (void)supervisor;
    return true;
}

void live_note_exit(struct live *live, pid_t pid, int status)
{
    (void)live, (void)pid, (void)status;
}

void live_end(struct live *live)
{
    (void)live;
}
