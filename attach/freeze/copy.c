#include "attach/freeze/copy.h"

#include "attach/freeze/copy_guard.h"
#include "attach/process/filters.h"
#include "attach/process/limits.h"
#include "share/linux/memory_limits.h"
#include "share/util/units.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { BORROW_TIMEOUT_US = 2000000, MOST_SAVED_BYTES = 64 << 20, UNSHARE_FIRST = 2 };

// While the copy lives, it counts as one of the program's processes, and each page that the program writes is
// doubled.
static bool has_headroom(const struct target *target, bool may_end_early, struct error *error)
{
    enum { FEW_TASKS = 16 };
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    uint64_t needed = (may_end_early ? copy_guard_reserve(status) : proc_status_bytes(status, "RssAnon")) +
                      proc_status_bytes(status, "VmPTE");
    struct memory_limits limits = memory_limits_of(target_view(target));
    uint64_t task_room = limits_task_room(target), charged = proc_status_bytes(status, "VmData");
    if (MINIMUM(task_room, limits.task_room) < FEW_TASKS)
        return fail(
            error,
            "it is too near its limit on processes (RLIMIT_NPROC or pids.max) to spare one for a copy");
    if (charged > limits.commit_room / 2)
        return fail(
            error,
            "the kernel does not overcommit, and a copy would take %s of the %s that may still be mapped",
            human_bytes(charged).text, human_bytes(limits.commit_room).text);
    return needed <= limits.room ||
           fail(error, "memory is too tight for a copy, which may take %s while %s has %s left",
                human_bytes(needed).text, limits.room_is_of_cgroup ? "its cgroup" : "the machine",
                human_bytes(limits.room).text);
}

bool copy_is_possible(struct tracing *tracing, const struct freeze_map *map, bool force, bool may_end_early,
                      struct error *error)
{
    uint64_t left_out = 0;
    if (kill(tracing->target->pid, 0) != 0 && errno == EPERM)
        return fail(error, "we lack CAP_KILL, and so could not end a copy of it");
    vector_for_each(mapping, &map->mappings) {
        if (mapping->trait == FORK_IS_UNSAFE)
            return fail(error, "it uses userfaultfd or private huge pages, with which a copy could harm it");
        left_out += mapping->trait == FORK_LEAVES_OUT ? mapping->region.end - mapping->region.start : 0;
    }
    if (left_out > MOST_SAVED_BYTES)
        return fail(error, "it has marked %s of its memory as not to be copied", human_bytes(left_out).text);
    return has_headroom(tracing->target, may_end_early, error) &&
           (!seccomp_needs_check(tracing->target) ||
            seccomp_check(tracing, &(struct seccomp_request){TO_COPY, force}, error));
}

bool copy_borrow_thread(struct borrowing *borrowing, struct tracing *tracing, struct error *error)
{
    *borrowing = (struct borrowing){tracing, SAFE_FOR_SYSCALLS, BORROW_TIMEOUT_US};
    if (!tracing->modules->libc || !tracing->modules->loader)
        return fail(error, "a copy is made through glibc's shared library, which it has not loaded");
    if (borrow_thread(borrowing, error))
        return true;
    // The rest of the message is advice for a recording, which does not apply here.
    char *advice = strstr(error->text, "; try again");
    if (advice)
        *advice = '\0';
    return false;
}

bool copy_make(struct copy *copy, struct remote *borrowed, struct error *error)
{
    long result = 0;
    bool forked = remote_fork(borrowed, &copy->remote, &copy->thread, &result, error);
    copy->pid = copy->thread.tid;
    copy->pid_inside = result > 0 ? (pid_t)result : 0;
    return forked &&
           (result > 0 ||
            fail(error, "the kernel refuses it a copy (%s), as its limits on memory or processes may",
                 strerror((int)-result)));
}

void copy_settle(struct copy *copy)
{
    static const uint64_t all_descriptors[6] = {0, ~0U, UNSHARE_FIRST};
    struct error ignored;
    long result;
    proc_offer_to_oom_killer(copy->pid);
    // The copy closes its descriptors, or the program's files and sockets would stay open after the program
    // has ended. This needs Linux 5.9.
    if (filters_allow(copy->pid, SYS_close_range, all_descriptors))
        remote_syscall(&copy->remote, SYS_close_range, all_descriptors, &result, &ignored);
}

static bool is_zombie_child(pid_t program, pid_t copy)
{
    AUTO_FREE char *status = proc_read(copy, "status", NULL);
    return proc_status_number(status, "PPid") == program && *proc_status_field(status, "State") == 'Z';
}

// Has the program reap the copy. The target is opened again, because the program may have called exec.
static void have_reaped(pid_t program, pid_t copy, pid_t copy_inside, struct error *error)
{
    struct target target;
    struct modules modules;
    struct tracing tracing;
    long result;
    AUTO_FREE struct borrowing *borrowing = must_calloc(1, sizeof *borrowing);
    struct remote *remote = &borrowing->remote;
    if (!target_init(&target, program, true, error))
        return;
    modules_init(&modules, &target);
    threads_init(&tracing, &modules);
    tracing.silent_child = copy;
    if (copy_borrow_thread(borrowing, &tracing, error)) {
        if (remote_syscall(remote, SYS_wait4, (uint64_t[6]){(uint64_t)copy_inside, 0, __WALL | WNOHANG},
                           &result, error))
            error_set(error, "wait4 gave %ld", result);
        return_thread(borrowing);
    }
    threads_deinit(&tracing);
    modules_deinit(&modules);
    target_deinit(&target);
}

bool copy_remove(struct copy *copy, pid_t program, struct error *error)
{
    enum { TRIES = 2 };
    pid_t pid = copy->pid;
    int status;
    copy->pid = 0;
    // As the copy's tracer, we are the first to see it end. Until then its id cannot pass to another process.
    if (waitid(P_PID, (id_t)pid, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
        kill(pid, SIGKILL) == 0) {
        while (waitpid(pid, &status, __WALL) > 0 && WIFSTOPPED(status))
            continue;
    }
    for (int try = 0; try < TRIES && is_zombie_child(program, pid); try++)
        have_reaped(program, pid, copy->pid_inside, error);
    return !is_zombie_child(program, pid) ||
           fail(error, "our copy of it, process %d, stays a zombie until it ends, and holds no memory: %s",
                pid, error->text);
}
