#include "preload/hooks/exec.h"

#include "preload/base/pages.h"
#include "preload/events/notes.h"
#include "preload/events/thread.h"
#include "preload/hooks/environment.h"
#include "preload/hooks/process_counts.h"
#include "preload/hooks/requests.h"

#include <fcntl.h>
#include <unistd.h>

static void *space_of_size(struct exec_space *space, size_t size)
{
    if (space->size < size) {
        unmap(space->start, space->size);
        space->start = map_private(size);
        space->size = space->start ? size : 0;
    }
    return space->start;
}

// One call of an exec function.
struct exec {
    int directory;
    uintptr_t path, environment; // the program's own
    uintptr_t passed_environment;
    int library_fd; // for the new program to inherit, or -1
    uint64_t counted_in; // a session's id, or 0
    enum process_count count;
};

// The loader would complain of a library that it cannot read. faccessat judges without the capabilities that
// the exec drops, and only openat asks the security modules.
static bool can_load(const char *library)
{
    long fd = SYSCALL(faccessat, AT_FDCWD, library, R_OK) == 0
                  ? SYSCALL(openat, AT_FDCWD, library, O_RDONLY | O_CLOEXEC)
                  : -1;
    return fd >= 0 && SYSCALL(close, fd) == 0;
}

static void close_library(struct exec *exec)
{
    if (exec->library_fd >= 0)
        SYSCALL(close, exec->library_fd);
    exec->library_fd = -1;
}

// A program that cannot read the installed library inherits a copy, which it opens through /proc.
static bool choose_library(struct exec *exec, char library[LIBRARY_PATH_SIZE], int copy)
{
    // This is above the numbers that programs pass on purpose, and within the smallest table of descriptors.
    enum { LOWEST_FD = 50 };
    if (*library && can_load(library))
        return true;
    exec->library_fd = copy >= 0 ? (int)SYSCALL(fcntl, copy, F_DUPFD, LOWEST_FD) : -1;
    if (exec->library_fd < 0)
        return false;
    environment_name_descriptor(library, exec->library_fd);
    if (!can_load(library))
        close_library(exec);
    return exec->library_fd >= 0;
}

// Sets the environment to one that loads the library, if memattach agrees.
static void follow(struct exec *exec, struct exec_space *space, const char *address)
{
    char *const *entries = (char *const *)exec->environment;
    const char *path = (const char *)exec->path;
    char library[LIBRARY_PATH_SIZE];
    int copy = -1;
    size_t size = environment_size_with_ours(entries);
    if (!size || !space_of_size(space, size))
        return;
    // Only this process can tell what a path such as /proc/self/exe leads to.
    long program = *path ? SYSCALL(openat, exec->directory, path, O_PATH | O_CLOEXEC) : exec->directory;
    long socket = program >= 0 ? request_exec(address, (int)program, path, library, &copy) : -1;
    if (*path && program >= 0)
        SYSCALL(close, program);
    if (socket < 0)
        return;
    bool has_library = choose_library(exec, library, copy);
    if (copy >= 0)
        SYSCALL(close, copy);
    request_finish(socket, has_library ? 0 : -ENOENT);
    if (has_library)
        exec->passed_environment = (uintptr_t)environment_add_ours(space->start, entries, library, address);
}

// Returns false if the exec is bound to fail.
static bool try_to_follow(struct exec *exec, struct exec_space *space, const char *address)
{
    // The filters outlast the exec, but our copies of them do not.
    const char *forbidden =
        sandbox_forbidden_call_unchecked(TO_LOAD | TO_ASK | TO_PATCH | TO_RECORD, ANY_PURPOSE);
    if (forbidden) {
        enter_and_record_forbidden("an exec is not followed", forbidden);
        return true;
    }
    // Bad pointers are left for the kernel to refuse.
    if (!page_is_readable(exec->path) || (exec->environment && !page_is_readable(exec->environment)))
        return true;
    // execvp tries every folder on PATH, so a missing program is skipped without asking.
    long refusal = *(const char *)exec->path ? SYSCALL(faccessat, exec->directory, exec->path, X_OK) : 0;
    if (refusal == 0)
        follow(exec, space, address);
    return refusal != -ENOENT && refusal != -ENOTDIR;
}

static void count(struct exec *exec, uint64_t session_id)
{
    bool is_followed = exec->passed_environment != exec->environment, is_child = is_in_parents_session();
    // memattach has been told of a child that is followed.
    exec->counted_in = is_child && is_followed ? 0 : session_id;
    exec->count = is_child      ? COUNT_UNRECORDED_CHILDREN
                  : is_followed ? COUNT_FOLLOWED_EXECS
                                : COUNT_UNFOLLOWED_EXECS;
    process_count_add(exec->counted_in, exec->count, 1);
}

// The thread is not marked busy, since a vfork child shares that mark with its parent and does not come back.
static struct exec exec_begin(uintptr_t directory, uintptr_t path, uintptr_t environment)
{
    struct exec exec = {(int)directory, path, environment, environment, -1};
    struct session_view view;
    if (!session_view_init(&view))
        return exec;
    struct thread_state *self = recording_is_inherited() ? thread_table_claim(view.pid) : thread_self();
    // fexecve may call execve, with the environment that we have made.
    if (!self || (environment && environment == (uintptr_t)self->kept.exec_space.start))
        return exec;
    bool may_ask = view.address[0] && (view.follows_forks || !is_in_parents_session());
    if (!may_ask || try_to_follow(&exec, &self->kept.exec_space, view.address))
        count(&exec, view.id);
    return exec;
}

// Call this when the exec has failed. Returns true if it must be repeated with the program's own environment,
// so that the error is never ours: our two variables may be what exceeded the kernel's limit.
static bool exec_must_repeat(struct exec *exec)
{
    close_library(exec);
    process_count_add(exec->counted_in, exec->count, -1);
    if (exec->passed_environment == exec->environment)
        return false;
    exec->passed_environment = exec->environment;
    count(exec, exec->counted_in);
    return true;
}

int hook_execve(uintptr_t path, uintptr_t arguments, uintptr_t environment, uintptr_t d,
                exec_function *original)
{
    struct exec exec = exec_begin((uintptr_t)AT_FDCWD, path, environment);
    int result;
    do
        result = original(path, arguments, exec.passed_environment, d, 0);
    while (exec_must_repeat(&exec));
    return result;
}

int hook_fexecve(uintptr_t fd, uintptr_t arguments, uintptr_t environment, uintptr_t d,
                 exec_function *original)
{
    // libc refuses this.
    if (!environment)
        return original(fd, arguments, environment, d, 0);
    struct exec exec = exec_begin(fd, (uintptr_t) "", environment);
    int result;
    do
        result = original(fd, arguments, exec.passed_environment, d, 0);
    while (exec_must_repeat(&exec));
    return result;
}

int hook_execveat(uintptr_t directory, uintptr_t path, uintptr_t arguments, uintptr_t environment,
                  uintptr_t flags, exec_function *original)
{
    struct exec exec = exec_begin(directory, path, environment);
    int result;
    do
        result = original(directory, path, arguments, exec.passed_environment, flags);
    while (exec_must_repeat(&exec));
    return result;
}

void exec_by_syscall(struct call *call)
{
    bool has_directory = (int)call->arguments[0] == SYS_execveat;
    size_t path = has_directory ? 2 : 1, environment = path + 2;
    struct exec exec = exec_begin(has_directory ? call->arguments[1] : (uintptr_t)AT_FDCWD,
                                  call->arguments[path], call->arguments[environment]);
    do {
        guard_restore_arguments(call);
        call_set_argument(call, environment, exec.passed_environment);
        call_original(call);
    } while (exec_must_repeat(&exec));
}

void hook_exit(struct call *call)
{
    (void)call;
    struct session_view view;
    // A child's exit is not the program's. It is counted, or memattach would take it for one that was missed.
    if (session_view_init(&view) && is_in_parents_session()) {
        process_count_add(view.id, COUNT_IDLE_CHILDREN, 1);
        return;
    }
    struct thread_state *self = thread_self();
    if (!self)
        return;
    uintptr_t outer = self->busy;
    thread_set_busy(self, THIS_FRAME() + BUSY_RECORDING);
    const struct session *session = atomic_load(&recording.session_id) ? recording.session : NULL;
    bool is_wanted = session && session->settings.ends_with_scan;
    const char *forbidden = is_wanted ? sandbox_forbidden_call(TO_ASK) : NULL;
    if (is_wanted && !forbidden)
        request_scan(session->settings.handshake_address);
    thread_set_busy(self, outer);
    if (forbidden)
        enter_and_record_forbidden("holders and lost blocks are not looked for at its exit", forbidden);
}
