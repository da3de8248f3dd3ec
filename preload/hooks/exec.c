#include "preload/hooks/exec.h"

#include "preload/environment.h"
#include "preload/join.h"
#include "preload/omission.h"
#include "preload/pages.h"
#include "preload/thread.h"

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

static bool may_follow(const struct session_settings *settings, int directory, const char *path)
{
    // execvp tries every folder on PATH. And the loader would complain of a library it cannot read.
    if (*path && SYSCALL(faccessat, directory, path, X_OK) != 0)
        return false;
    return SYSCALL(faccessat, AT_FDCWD, settings->library_path, R_OK) == 0 &&
           join_ask_exec(settings->join_address, directory, path);
}

// The environment to pass on: the program's own, or a copy that loads the library.
static uintptr_t environment_for(uintptr_t directory, uintptr_t path, uintptr_t environment)
{
    struct thread_state *self = thread_self();
    if (!self)
        return environment;
    struct exec_space *space = &self->kept.exec_space;
    uintptr_t outer = self->busy;
    thread_set_busy(self, THIS_FRAME() + BUSY_RECORDING);
    const struct session *session = atomic_load(&gate.session_id) ? gate.session : NULL;
    bool is_wanted = session && (gate_is_in_vfork_child() ? session->settings.follow_forks
                                                          : session->settings.follow_exec);
    // The filters outlast the exec, but our copies of them do not.
    const char *forbidden =
        is_wanted ? sandbox_objection_unchecked(TO_LOAD | TO_ASK | TO_PATCH | TO_RECORD, ANY_PURPOSE) : NULL;
    // Bad pointers are the kernel's to refuse.
    if (is_wanted && !forbidden && page_is_readable(path) &&
        (!environment || page_is_readable(environment))) {
        char *const *entries = (char *const *)environment;
        size_t size = environment_size_with_ours(entries);
        if (size && may_follow(&session->settings, (int)directory, (const char *)path) &&
            space_of_size(space, size))
            environment = (uintptr_t)environment_add_ours(space->start, entries, &session->settings);
    }
    // A vfork child shares this word with its parent, and does not come back to reset it.
    thread_set_busy(self, outer);
    if (forbidden)
        omission_enter_and_note(OMITS_EXEC, forbidden);
    return environment;
}

// An exec that fails is tried again as the program asked for it, so that the error is never ours: the two
// variables may be what took it over the kernel's limit.
int hook_execve(uintptr_t path, uintptr_t arguments, uintptr_t environment, uintptr_t d,
                exec_function *original)
{
    uintptr_t ours = environment_for((uintptr_t)AT_FDCWD, path, environment);
    int result = original(path, arguments, ours, d, 0);
    return ours == environment ? result : original(path, arguments, environment, d, 0);
}

int hook_fexecve(uintptr_t fd, uintptr_t arguments, uintptr_t environment, uintptr_t d,
                 exec_function *original)
{
    uintptr_t ours = environment ? environment_for(fd, (uintptr_t) "", environment) : 0;
    int result = original(fd, arguments, ours, d, 0);
    return ours == environment ? result : original(fd, arguments, environment, d, 0);
}

int hook_execveat(uintptr_t directory, uintptr_t path, uintptr_t arguments, uintptr_t environment,
                  uintptr_t flags, exec_function *original)
{
    uintptr_t ours = environment_for(directory, path, environment);
    int result = original(directory, path, arguments, ours, flags);
    return ours == environment ? result : original(directory, path, arguments, environment, flags);
}
