#include "attach/load_library.h"

#include "attach/channel.h"
#include "attach/loader_locks.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

bool library_is_visible(const struct target *target, const char *path)
{
    AUTO_CLOSE int ours = open(path, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int theirs = locate_in_root(target->root, path);
    return same_file(ours, theirs);
}

// dlopen would wait for its lock for ever, while a constructor in another thread may be waiting for this
// one. The lock is recursive, so it is taken beforehand, and only if it is free.
static bool call_with_loader_locked(struct remote *remote, const struct modules *modules, uint64_t function,
                                    uint64_t name, uint64_t mode, long *handle, struct error *error)
{
    enum { PATIENCE_US = 20000, RETRY_US = 20 };
    struct cpu_locked_call call = {loader_lock_of_dlopen(modules),
                                   modules_symbol(modules, ROLE_LIBC, "pthread_mutex_trylock").address,
                                   modules_symbol(modules, ROLE_LIBC, "pthread_mutex_unlock").address,
                                   function,
                                   {name, mode}};
    // Before glibc 2.34, a program without libpthread lacks the function, but has no other thread either.
    if (!call.mutex || !call.try_lock || !call.unlock)
        return remote_call(remote, function, name, mode, handle, error);
    for (uint64_t deadline = monotonic_us() + PATIENCE_US; remote_call_locked(remote, &call, handle, error);
         sleep_us(RETRY_US)) {
        if (*handle != CPU_NOT_LOCKED || monotonic_us() >= deadline)
            return true;
    }
    return false;
}

// Before glibc 2.34, dlopen is in libdl, which the program may not have loaded.
static bool call_dlopen(struct remote *remote, const struct modules *modules, const char *name, long *handle,
                        struct error *error)
{
    const uint64_t called_by_dlopen = 0x80000000;
    uint64_t function = module_symbol(modules, modules->libc, "dlopen").address, mode = RTLD_NOW;
    if (!function) {
        function = module_symbol(modules, modules->libc, "__libc_dlopen_mode").address;
        mode |= called_by_dlopen;
    }
    if (!function)
        return fail(error, "its libc has no dlopen; use memattach run");
    return call_with_loader_locked(remote, modules, function, remote_put_string(remote, name), mode, handle,
                                   error);
}

// Also clears the message, which the program must not find.
static bool take_dlerror(struct remote *remote, const struct modules *modules, struct error *error)
{
    uint64_t function = module_symbol(modules, modules->libc, "dlerror").address;
    char text[256] = "the loader refused it";
    long address = 0;
    if (function && !remote_call(remote, function, 0, 0, &address, error))
        return false;
    if (address && pread(remote->target->memory, text, sizeof text - 1, address) <= 0)
        text[0] = '\0';
    return fail(error,
                "it cannot load the tracking library: %s; check its security policy, or use memattach run",
                text);
}

// For a program that cannot see our files. It needs no /proc and no writable folder: the loader is
// given a name that does not exist, and its open is answered with a memfd.
static bool load_from_memory(struct remote *remote, const struct modules *modules, const char *path,
                             long *handle, struct error *error)
{
    size_t size = 0;
    long fd, ignored;
    AUTO_FREE char *content = read_file_at(AT_FDCWD, path, &size);
    // Unique, since the loader knows a library by its name.
    AUTO_FREE char *name = must_asprintf("/memattach-%016" PRIx64 ".so", random_id());
    if (!content)
        return fail(error, "%s cannot be read: %s", path, strerror(errno));
    uint64_t text = remote_put_string(remote, "libmemattach-preload.so");
    if (!remote_syscall(remote, SYS_memfd_create, (uint64_t[6]){text, MFD_CLOEXEC | MFD_ALLOW_SEALING}, &fd,
                        error))
        return false;
    if (fd < 0)
        return fail(error, "it cannot create a memfd: %s; check its descriptor limit", strerror((int)-fd));

    AUTO_CLOSE int copy = channel_open_new_memfd(remote->tracee.tid, (int)fd);
    bool loaded = (copy >= 0 && write_fully(copy, content, size)) ||
                  fail(error, "the library cannot be copied into it");
    remote->redirect.path = text;
    remote->redirect.fd = (int)fd;
    loaded = loaded && call_dlopen(remote, modules, name, handle, error);
    remote->redirect.path = 0;
    struct error unreported;
    remote_syscall(remote, SYS_close, (uint64_t[6]){(uint64_t)fd}, &ignored, &unreported);
    return loaded;
}

enum load_result load_library(struct remote *remote, const struct modules *modules, const char *path,
                              struct error *error)
{
    long handle = 0;
    if (library_is_visible(remote->target, path) && !call_dlopen(remote, modules, path, &handle, error))
        return LOAD_FAILED;
    // Also where it is there, but not for the program's user to read.
    if (!handle && !load_from_memory(remote, modules, path, &handle, error))
        return LOAD_FAILED;
    if (handle == CPU_NOT_LOCKED) {
        error_set(error, "another thread keeps the dynamic loader's lock; try again, or use memattach run");
        return LOAD_HINDERED;
    }
    return handle || take_dlerror(remote, modules, error) ? LOAD_DONE : LOAD_FAILED;
}
