#include "attach/record/launch.h"

#include "attach/base/signals.h"
#include "attach/process/program_check.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

static int execute_error(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno;
    return S_ISREG(status.st_mode) && faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == 0 ? 0 : EACCES;
}

// Searches PATH as execvp would. Returns NULL with an errno in `cause`.
static char *find_program(const char *name, int *cause)
{
    const char *path = getenv("PATH");
    AUTO_FREE char *folders = must_strdup(path ? path : "/bin:/usr/bin");
    if (strchr(name, '/') || !*name) {
        *cause = execute_error(name);
        return *cause ? NULL : must_strdup(name);
    }
    *cause = ENOENT;
    for (char *rest = folders; rest;) {
        const char *folder = strsep(&rest, ":");
        char *candidate = must_asprintf("%s/%s", *folder ? folder : ".", name);
        int found = execute_error(candidate);
        if (found == 0)
            return candidate;
        if (found == EACCES && access(candidate, F_OK) == 0)
            *cause = EACCES;
        free(candidate);
    }
    return NULL;
}

static bool cannot_run(struct launch *launch, const char *name, int cause, struct error *error)
{
    const char *fix = "";
    if (cause == ENOENT && access(name, F_OK) != 0)
        fix = "; check the name, and PATH";
    else if (cause == ENOENT)
        fix = strchr(name, '/') ? "; the file is there, but its interpreter or loader is not"
                                : "; for a file here, put ./ before it";
    else if (cause == EACCES)
        fix = "; it must be a file with execute permission (chmod +x)";
    launch->exit_status = cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    return fail(error, "cannot run %s: %s%s", name, strerror(cause), fix);
}

// The two variables go at the end, where the library removes them again. The loader uses only the last
// LD_PRELOAD.
static char **environment_with_library(const char *library, const char *handshake_address)
{
    VECTOR(char *) entries = {0};
    const char *preload = NULL;
    for (char **entry = environ; *entry; entry++) {
        vector_push(&entries, *entry);
        preload = text_starts_with(*entry, "LD_PRELOAD=") ? *entry : preload;
    }
    vector_push(&entries,
                preload ? must_asprintf("%s:%s", preload, library) : must_asprintf("LD_PRELOAD=%s", library));
    vector_push(&entries, must_asprintf(HANDSHAKE_VARIABLE "=%s", handshake_address));
    vector_push(&entries, NULL);
    return entries.items;
}

__attribute__((noreturn)) static void become_program(int go, const char *path, const struct setup *setup,
                                                     const char *handshake_address)
{
    char byte;
    if (read_fully(go, &byte, sizeof byte)) {
        signals_restore();
        execvpe(path, setup->options.command,
                *handshake_address ? environment_with_library(setup->helpers.preload, handshake_address)
                                   : environ);
        int cause = errno;
        write_fully(go, &cause, sizeof cause);
    }
    _exit(EXIT_OWN_FAILURE);
}

bool launch_init(struct launch *launch, const struct setup *setup, const char *handshake_address,
                 struct error *error)
{
    const char *name = setup->options.command[0];
    int cause, ends[2];
    AUTO_FREE char *path = find_program(name, &cause);
    if (!path)
        return cannot_run(launch, name, cause, error);
    AUTO_CLOSE int program = open(path, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    if (*handshake_address && !program_check_start(getpid(), program, root, error))
        return fail(error, "cannot record %s: %s", name, error->text);

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (launch->pid = fork()) < 0)
        return fail(error, "cannot start %s: %s; check ulimit -u and -n", name, strerror(errno));
    close(ends[launch->pid == 0 ? 0 : 1]);
    if (launch->pid == 0)
        become_program(ends[1], path, setup, handshake_address);
    launch->go = ends[0];
    return true;
}

bool launch_go(struct launch *launch, const struct setup *setup, struct error *error)
{
    int cause;
    write_fully(launch->go, "", 1);
    return !read_fully(launch->go, &cause, sizeof cause) ||
           cannot_run(launch, setup->options.command[0], cause, error);
}
