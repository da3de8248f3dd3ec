#include "preload/control/handshake.h"

#include "preload/base/patching.h"
#include "preload/control/lifecycle.h"
#include "preload/hooks/requests.h"

// Receives the settings, the shared memory and the pipe, and creates a session from them.
static int receive_session(long fd, bool may_allocate)
{
    enum { MEMORY, PIPE };
    struct session_settings *settings = &library_interface.request.settings;
    int fds[2], result = -EPROTO;
    if (request_receive_with_fds(fd, settings, sizeof *settings, fds) && fds[PIPE] >= 0) {
        settings->runtimes = may_allocate ? settings->runtimes : 0;
        result = lifecycle_create(settings, fds[MEMORY], fds[PIPE], fds[PIPE]);
    } else if (fds[PIPE] >= 0) {
        SYSCALL(close, fds[PIPE]);
    }
    if (fds[MEMORY] >= 0)
        SYSCALL(close, fds[MEMORY]);
    return result;
}

void handshake_run(long fd, const char *address, enum request_kind kind, bool may_allocate)
{
    int32_t result = request_await_turn(fd, address) ? 0 : -EPROTO;
    // The plan comes first, since the session's mappings could take the pages that it has chosen.
    if (result == 0 && kind == REQUEST_START)
        result = request_receive_plan(fd);
    if (result == 0)
        result = receive_session(fd, may_allocate);
    if (result == 0 && kind == REQUEST_START)
        result = patching_apply(&library_interface.plan);
    if (result == 0)
        result = lifecycle_begin();
    if (result == 0)
        lifecycle_start_runtimes(kind == REQUEST_START ? FOUND_BEFORE_START : FOUND_FORKED);
    else
        lifecycle_end();
    request_finish(fd, result);
}
