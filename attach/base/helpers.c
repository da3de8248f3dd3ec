#include "attach/base/helpers.h"

#include "share/linux/proc.h"
#include "share/protocol/control.h"
#include "share/protocol/serve.h"
#include "share/util/files.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define READER_PROGRAM "memattach-reader"

// Returns the relative path from BINDIR to HELPERDIR, such as "../libexec/memattach".
static char *installed_relative_path(void)
{
    const char *from = BINDIR "/", *to = HELPERDIR "/";
    size_t shared = 0;
    for (size_t i = 0; from[i] && from[i] == to[i]; i++) {
        if (from[i] == '/')
            shared = i + 1;
    }
    char *relative = must_calloc(3 * strlen(from) + strlen(to) + 1, 1), *end = relative;
    for (const char *at = from + shared; *at; at++) {
        if (*at == '/' && at[-1] != '/')
            end = stpcpy(end, "../");
    }
    stpcpy(end, to + shared);
    return relative;
}

bool helper_find(const char *name, char path[PATH_MAX], struct error *error)
{
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *relative = installed_relative_path();
    if (!self)
        return fail(error, "cannot read /proc; mount it");
    const char *folder = dirname(self);
    AUTO_FREE char *beside = must_asprintf("%s/%s", folder, name);
    AUTO_FREE char *moved = must_asprintf("%s/%s%s", folder, relative, name);
    AUTO_FREE char *installed = must_asprintf("%s/%s", HELPERDIR, name);
    return realpath(beside, path) || realpath(moved, path) || realpath(installed, path) ||
           fail(error, "cannot find %s beside memattach or in %s; install memattach again", name, HELPERDIR);
}

bool helpers_init(struct helpers *helpers, struct error *error)
{
    if (!helper_find("libmemattach-preload.so", helpers->library, error) ||
        !helper_find(READER_PROGRAM, helpers->reader, error))
        return false;
    // An upgrade may replace the file while we record.
    helpers->library_fd = open(helpers->library, O_RDONLY | O_CLOEXEC);
    if (strpbrk(helpers->library, " :$") || strlen(helpers->library) >= LIBRARY_PATH_SIZE)
        snprintf(helpers->preload, sizeof helpers->preload, "/proc/%d/fd/%d", getpid(), helpers->library_fd);
    else
        stpcpy(helpers->preload, helpers->library);
    return true;
}

const char *helpers_library_in(const struct helpers *helpers, int root)
{
    AUTO_CLOSE int theirs = locate_in_root(root, helpers->library);
    return text_equal(helpers->preload, helpers->library) && same_file(helpers->library_fd, theirs)
               ? helpers->library
               : "";
}

int helpers_library_copy(const struct helpers *helpers)
{
    static int copy = -1;
    struct stat status;
    if (copy >= 0 || fstat(helpers->library_fd, &status) != 0)
        return copy;
    copy = memfd_create(path_file_name(helpers->library), MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (sendfile(copy, helpers->library_fd, &(off_t){0}, (size_t)status.st_size) != status.st_size ||
        fcntl(copy, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        close_fd_at(&copy);
    return copy;
}

bool program_is_memattach(const char *path)
{
    const char *name = path_file_name(path);
    return text_equal(name, "memattach") || text_equal(name, READER_PROGRAM) ||
           text_equal(name, SERVE_PROGRAM);
}

bool process_is_memattach(pid_t id)
{
    AUTO_CLOSE int program = proc_open(id, "exe", O_PATH);
    AUTO_FREE char *path = path_of_fd(program);
    return program_is_memattach(path);
}

bool helper_make_sockets(int *ours, int *its, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(error, "cannot start the reader: %s; check ulimit -n", strerror(errno));
    *ours = ends[0];
    *its = ends[1];
    return true;
}

// The user's LD_PRELOAD is meant for the program, so helpers do not get it.
static char **helper_environment(char *added)
{
    VECTOR(char *) environment = {0};
    if (added)
        vector_push(&environment, added);
    for (char **entry = environ; *entry; entry++) {
        if (!text_starts_with(*entry, "LD_PRELOAD="))
            vector_push(&environment, *entry);
    }
    vector_push(&environment, NULL);
    return environment.items;
}

pid_t helper_spawn(const struct helper_command *command, struct error *error)
{
    AUTO_FREE char **environment = helper_environment(command->variable);
    AUTO_FREE int *moved = must_calloc((size_t)command->fd_count, sizeof *moved);
    int failure = 0;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    pid_t pid = 0;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &(sigset_t){0});
    posix_spawnattr_setflags(&attributes, command->flags);
    for (int fd = STDIN_FILENO; command->terminal && fd <= STDOUT_FILENO; fd++)
        posix_spawn_file_actions_adddup2(&actions, command->terminal, fd);
    // The descriptors move to high numbers first, because one may have the number that another needs.
    for (int i = 0; i < command->fd_count; i++) {
        moved[i] = fcntl(command->fds[i], F_DUPFD_CLOEXEC, READER_CONTROL_FD + command->fd_count);
        failure = moved[i] < 0 ? errno : failure;
        posix_spawn_file_actions_adddup2(&actions, moved[i], READER_CONTROL_FD + i);
    }
    if (!failure)
        failure =
            posix_spawn(&pid, command->path, &actions, &attributes, (char **)command->arguments, environment);
    for (int i = 0; i < command->fd_count; i++)
        close_fd_at(&moved[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (failure)
        error_set(error, "cannot start %s: %s", command->path, strerror(failure));
    errno = failure;
    return failure ? 0 : pid;
}
