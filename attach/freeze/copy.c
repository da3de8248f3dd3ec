#include "attach/freeze/copy.h"

#include "attach/freeze/room.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { BORROW_TIMEOUT_US = 2000000, MOST_SAVED_BYTES = 64 << 20, UNSHARE_FIRST = 2 };

bool copy_is_possible(struct tracing *tracing, const struct freeze_map *map, bool force, struct error *error)
{
    static const struct seccomp_call calls[] = {
        {"clone", SYS_clone, REQUIRED, {CLONE_FILES}},
        {"wait4", SYS_wait4, REQUIRED, {1, 0, __WALL | WNOHANG}},
        {"rt_sigprocmask", SYS_rt_sigprocmask, REQUIRED, {SIG_SETMASK}},
        {"exit", SYS_exit, REQUIRED},
    };
    uint64_t left_out = 0;
    vector_for_each(mapping, &map->mappings) {
        if (mapping->trait == FORK_IS_UNSAFE)
            return fail(error, "it uses userfaultfd or private huge pages, with which a copy could harm it");
        left_out += mapping->trait == FORK_LEAVES_OUT ? mapping->region.end - mapping->region.start : 0;
    }
    if (left_out > MOST_SAVED_BYTES)
        return fail(error, "it has marked %s of its memory as not to be copied", human_bytes(left_out).text);
    return freeze_has_room(tracing->target, error) &&
           (!seccomp_needs_check(seccomp_strictest(tracing->target)) ||
            seccomp_check(tracing, &(struct seccomp_request){calls, LENGTH(calls), .force = force, .fix = ""},
                          &(struct seccomp_limits){0}, error));
}

bool copy_borrow_thread(struct borrowing *borrowing, struct tracing *tracing, struct error *error)
{
    *borrowing = (struct borrowing){tracing, SAFE_FOR_SYSCALLS, {BORROW_TIMEOUT_US}};
    if (!tracing->modules->libc || !tracing->modules->loader)
        return fail(error, "a copy is made through glibc's shared library, which it has not loaded");
    if (borrow_thread(borrowing, error))
        return true;
    // The advice that follows is for a recording.
    char *advice = strstr(error->text, "; try again");
    if (advice)
        *advice = '\0';
    return false;
}

bool copy_make(struct freeze *freeze, struct error *error)
{
    long result = 0;
    bool forked =
        remote_fork(&freeze->borrowing.remote, &freeze->copys_remote, &freeze->copys_thread, &result, error);
    freeze->copy = freeze->copys_thread.tid;
    freeze->copy_inside = result > 0 ? (pid_t)result : 0;
    return forked &&
           (result > 0 ||
            fail(error, "the kernel refuses it a copy (%s), as its limits on memory or processes may",
                 strerror((int)-result)));
}

void copy_settle(struct remote *copy)
{
    static const uint64_t all_descriptors[6] = {0, ~0U, UNSHARE_FIRST};
    struct error ignored;
    long result;
    proc_offer_to_oom_killer(copy->tracee->tid);
    // Else the program's files and sockets would stay open after it has ended. Linux 5.9 or later.
    if (filters_allow(copy->tracee->tid, SYS_close_range, all_descriptors))
        remote_syscall(copy, SYS_close_range, all_descriptors, &result, &ignored);
}

static bool is_programs_child(const struct freeze *freeze, pid_t copy)
{
    AUTO_FREE char *status = proc_read(copy, "status", NULL);
    return proc_status_number(status, "PPid") == freeze->target->pid &&
           *proc_status_field(status, "State") == 'Z';
}

// The program may have called exec since.
static void have_collected(const struct freeze *freeze, pid_t copy, struct error *error)
{
    struct target target;
    struct modules modules;
    struct tracing tracing;
    long result;
    AUTO_FREE struct borrowing *borrowing = must_calloc(1, sizeof *borrowing);
    struct remote *remote = &borrowing->remote;
    if (!target_init(&target, freeze->target->pid, true, error))
        return;
    modules_init(&modules, &target);
    tracing_init(&tracing, &modules);
    tracing.silent_child = copy;
    if (copy_borrow_thread(borrowing, &tracing, error)) {
        if (remote_syscall(remote, SYS_wait4,
                           (uint64_t[6]){(uint64_t)freeze->copy_inside, 0, __WALL | WNOHANG}, &result, error))
            error_set(error, "wait4 gave %ld", result);
        remote_deinit(remote);
    }
    tracing_deinit(&tracing);
    modules_deinit(&modules);
    target_deinit(&target);
}

bool copy_remove(struct freeze *freeze, struct error *error)
{
    enum { TRIES = 2 };
    pid_t copy = freeze->copy;
    int status;
    freeze->copy = 0;
    // As its tracer we see it end first; until then its id cannot pass to another process.
    if (waitid(P_PID, (id_t)copy, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
        kill(copy, SIGKILL) == 0) {
        while (waitpid(copy, &status, __WALL) > 0 && WIFSTOPPED(status))
            continue;
    }
    for (int try = 0; try < TRIES && is_programs_child(freeze, copy); try++)
        have_collected(freeze, copy, error);
    return !is_programs_child(freeze, copy) ||
           fail(error, "our copy of it, process %d, stays a zombie until it ends, and holds no memory: %s",
                copy, error->text);
}
