#include "attach/process/target.h"

#include "cpu.h"
#include "share/util/files.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/uio.h>

static bool may_trace_anyone(void)
{
    AUTO_FREE char *status = proc_read(getpid(), "status", NULL);
    return strtoull(proc_status_field(status, "CapEff"), NULL, 16) >> CAP_SYS_PTRACE & 1;
}

void target_explain_refusal(pid_t tid, struct error *error)
{
    AUTO_FREE char *status = proc_read(tid, "status", NULL);
    long tracer = proc_status_number(status, "TracerPid"), owner = proc_status_number(status, "Uid");
    AUTO_FREE char *yama = read_file_at(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", NULL);
    long scope = yama ? strtol(yama, NULL, 10) : 0;
    const char *denied = "ptrace is not permitted";
    if (!proc_has_address_space(tid)) {
        error_set(error, "it has ended");
    } else if (tracer > 0) {
        AUTO_FREE char *name = proc_read((pid_t)tracer, "comm", NULL);
        error_set(error, "it is already traced by %ld (%.*s); detach that debugger or tracer first", tracer,
                  name ? (int)strcspn(name, "\n") : 0, name ? name : "");
    } else if (scope >= 3) {
        error_set(error, "%s: kernel.yama.ptrace_scope is 3 until the next boot; use memattach run", denied);
    } else if (may_trace_anyone()) {
        error_set(
            error,
            "%s, though we have CAP_SYS_PTRACE; look for an SELinux, AppArmor or seccomp rule against it",
            denied);
    } else if (geteuid() == 0) {
        error_set(error, "%s: we lack CAP_SYS_PTRACE; start the container with --cap-add=SYS_PTRACE", denied);
    } else if (owner != (long)geteuid()) {
        error_set(error, "%s: it belongs to user %ld; run as root or as that user", denied, owner);
    } else if (scope > 0) {
        error_set(error, "%s: kernel.yama.ptrace_scope is %ld; run as root, or set that to 0", denied, scope);
    } else {
        error_set(error, "%s: it changed its credentials or made itself undumpable; run as root", denied);
    }
}

static bool read_identity(struct target *target, struct error *error)
{
    AUTO_FREE char *status = proc_read(target->pid, "status", NULL);
    AUTO_FREE char *name = proc_read(target->pid, "comm", NULL);
    if (!status || !name || !*name)
        return fail(error, "there is no such process; look its id up with ps or pidof");
    snprintf(target->name, sizeof target->name, "%.*s", (int)strlen(name) - 1, name);
    long process = proc_status_number(status, "Tgid");
    if (process != target->pid)
        return fail(error, "it is a thread; give its process's id, %ld", process);
    if (target->pid == getpid())
        return fail(error, "that is memattach itself; give the program's id");
    if (!proc_live_thread(target->pid))
        return fail(error, *proc_status_field(status, "State") == 'Z'
                               ? "it has already exited; only its parent has not noticed"
                               : "it is a kernel thread or is exiting, and has no heap");
    return !cpu_has_shadow_stack(status) ||
           fail(error, "it runs with a shadow stack, which our hooks would break; start it without one");
}

bool target_init(struct target *target, pid_t pid, bool need_memory, struct error *error)
{
    *target = (struct target){.pid = pid, .memory = -1, .root = -1};
    if (!read_identity(target, error))
        return false;
    pid_t view = target_view(target);
    target->memory = proc_open(view, "mem", O_RDWR);
    target->root = proc_open(view, "root", O_PATH | O_DIRECTORY);
    if (target->root >= 0 && (target->memory >= 0 || !need_memory))
        return true;
    target_explain_refusal(view, error);
    target_deinit(target);
    return false;
}

void target_deinit(struct target *target)
{
    close_fd_at(&target->memory);
    close_fd_at(&target->root);
}

pid_t target_view(const struct target *target)
{
    pid_t live = proc_live_thread(target->pid);
    return live ? live : target->pid;
}

bool target_is_alive(const struct target *target)
{
    char byte;
    // Reading an unmapped address fails while the address space exists, and returns 0 afterwards.
    return target->memory >= 0 ? pread(target->memory, &byte, 1, 0) != 0 : proc_live_thread(target->pid) != 0;
}

bool target_read(const struct target *target, uint64_t address, void *bytes, size_t size)
{
    return pread(target->memory, bytes, size, (off_t)address) == (ssize_t)size;
}

bool target_write(const struct target *target, uint64_t address, const void *bytes, size_t size)
{
    return pwrite(target->memory, bytes, size, (off_t)address) == (ssize_t)size;
}

// process_vm_writev stops at a guard page, unlike /proc/PID/mem, but does not grow the main stack.
bool target_write_stack(const struct target *target, pid_t tid, uint64_t address, const void *bytes,
                        size_t size)
{
    struct iovec from = {(void *)bytes, size}, to = {(void *)address, size};
    return process_vm_writev(tid, &from, 1, &to, 1, 0) == (ssize_t)size ||
           (tid == target->pid && target_write(target, address, bytes, size));
}

int target_open_mapped_file(const struct target *target, const struct mapping *mapping)
{
    pid_t view = target_view(target);
    int fd = reopen_regular(proc_locate_mapped_file(view, mapping));
    struct stat status;
    if (fd < 0) {
        fd = reopen_regular(proc_open(view, "exe", O_PATH));
        if (fstat(fd, &status) != 0 || status.st_ino != mapping->inode)
            close_fd_at(&fd);
    }
    // The inode is not compared here, because overlay file systems report different ones in maps and in stat.
    if (fd < 0 && !text_ends_with(mapping->path, " (deleted)"))
        fd = reopen_regular(locate_in_root(target->root, mapping->path));
    return fd;
}

uint64_t random_id(void)
{
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, 0) != sizeof id)
        id = monotonic_us() ^ (uint64_t)getpid() << 40;
    return id >> 1 | 1; // the id is never 0 or all ones, which mean "none"
}
