#include "attach/ptrace/socket_query.h"

#include "attach/process/filters.h"
#include "attach/ptrace/remote.h"

#include <sys/socket.h>
#include <sys/syscall.h>

struct query {
    struct remote remote;
    int fd;
};

static bool get_option(void *context, int option, void *value, size_t size)
{
    struct query *query = context;
    struct remote *remote = &query->remote;
    struct error ignored;
    long result;
    uint64_t length = remote_spare_address(remote), place = length + sizeof(uint64_t);
    const uint64_t arguments[6] = {(uint64_t)query->fd, SOL_SOCKET, (uint64_t)option, place, length};
    return filters_allow(remote->tracee->tid, SYS_getsockopt, arguments) &&
           target_write(remote->target, length, &(socklen_t){(socklen_t)size}, sizeof(socklen_t)) &&
           remote_syscall(remote, SYS_getsockopt, arguments, &result, &ignored) && result == 0 &&
           target_read(remote->target, place, value, size);
}

void socket_query(struct tracing *tracing, struct tracee *tracee)
{
    struct error ignored;
    struct open_file file = tracee->cut.call.file;
    AUTO_FREE struct query *query = must_calloc(1, sizeof *query);
    query->fd = (int)tracee->cut.call.syscall.arguments[tracee->cut.call.file_at];
    tracee->cut.needs_socket_settings = false;
    if (!remote_init(&query->remote, tracing, tracee, &ignored))
        return;
    open_file_read_socket(&file, get_option, query);
    if (remote_restore(&query->remote))
        cut_call_repair_with(&tracee->cut, tracee->stub, tracee->tid, &file, &tracee->registers);
}
