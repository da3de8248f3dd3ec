#include "attach/base/reader_process.h"

#include "share/protocol/control.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>

bool reader_make_sockets(int *ours, int *its, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(error, "cannot start the reader: %s; check ulimit -n", strerror(errno));
    *ours = ends[0];
    *its = ends[1];
    return true;
}

// An LD_PRELOAD that is meant for the program has no business in the reader.
static char **environment_for_reader(void)
{
    VECTOR(char *) environment = {0};
    for (char **entry = environ; *entry; entry++) {
        if (!text_starts_with(*entry, "LD_PRELOAD="))
            vector_push(&environment, *entry);
    }
    vector_push(&environment, NULL);
    return environment.items;
}

pid_t reader_spawn(const struct reader_command *command, struct error *error)
{
    char *arguments[] = {(char *)(command->name ? command->name : command->path), (char *)command->job, NULL};
    AUTO_FREE char **environment = environment_for_reader();
    AUTO_FREE int *moved = must_calloc(command->fd_count, sizeof *moved);
    int count = (int)command->fd_count, failure = 0;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    pid_t pid = 0;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, command->leaves_process_group ? POSIX_SPAWN_SETPGROUP : 0);
    // Out of the way first, since one may have the number that another needs.
    for (int i = 0; i < count; i++) {
        moved[i] = fcntl(command->fds[i], F_DUPFD_CLOEXEC, READER_CONTROL_FD + count);
        failure = moved[i] < 0 ? errno : failure;
        posix_spawn_file_actions_adddup2(&actions, moved[i], READER_CONTROL_FD + i);
    }
    if (!failure)
        failure = posix_spawn(&pid, command->path, &actions, &attributes, arguments, environment);
    for (int i = 0; i < count; i++)
        close_fd_at(&moved[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (failure)
        error_set(error, "cannot start %s: %s", command->path, strerror(failure));
    return failure ? 0 : pid;
}
