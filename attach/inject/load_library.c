#include "attach/inject/load_library.h"

#include "attach/inject/channel.h"
#include "attach/inject/loader_delay.h"
#include "attach/inject/loader_locks.h"
#include "attach/inject/thread_heap.h"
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

static bool call_dlopen(struct remote *remote, const struct modules *modules, const char *name, long *handle,
                        struct error *error)
{
    const struct libc_traits *libc = modules->libc_traits;
    for (size_t i = 0; i < LENGTH(libc->dlopens) && libc->dlopens[i].name; i++) {
        uint64_t function = module_symbol(modules, modules->libc, libc->dlopens[i].name).address;
        if (!function)
            continue;
        uint64_t text = remote_put_string(remote, name, error);
        return text &&
               loader_call_locked(remote, function, text, RTLD_NOW | libc->dlopens[i].mode, handle, error);
    }
    return fail(error, "its libc has no dlopen; use memattach run");
}

// dlopen would free the thread's pending dlerror message, so the pointer to it is hidden meanwhile.
static bool set_dlerror_aside(struct remote *remote, const struct modules *modules, struct error *error)
{
    uint64_t message = module_symbol(modules, modules->libc, modules->libc_traits->pending_dlerror).address;
    long errno_address;
    // The message and errno are both thread-local, so only the distance between their symbols is meaningful.
    return !message ||
           (remote_call(remote, remote->errno_location, 0, 0, &errno_address, error) &&
            (remote_set_aside(remote, (uint64_t)errno_address + message -
                                          module_symbol(modules, modules->libc, "errno").address) ||
             fail(error, TARGET_ENDED)));
}

// Fails with the loader's error message. The second call of dlerror frees that message.
static bool take_dlerror(struct remote *remote, const struct modules *modules, struct error *error)
{
    uint64_t function = module_symbol(modules, modules->libc, "dlerror").address;
    char text[256] = "the loader refused it";
    long address = 0;
    if (function && !remote_call(remote, function, 0, 0, &address, error))
        return false;
    if (address && pread(remote->target->memory, text, sizeof text - 1, address) <= 0)
        text[0] = '\0';
    if (address && !remote_call(remote, function, 0, 0, &address, error))
        return false;
    return fail(error,
                "it cannot load the tracking library: %s; check its security policy, or use memattach run",
                text);
}

// Loads the library into a program that cannot see our files, without needing /proc or a writable folder. The
// loader is given a name that does not exist, and its open call is answered with a memfd.
static bool load_from_memory(struct remote *remote, const struct modules *modules, const char *path,
                             long *handle, struct error *error)
{
    size_t size = 0;
    long fd, ignored;
    AUTO_FREE char *content = read_file_at(AT_FDCWD, path, &size);
    // The name is unique, because the loader identifies a library by its name.
    AUTO_FREE char *name = must_asprintf("/memattach-%016" PRIx64 ".so", random_id());
    if (!content)
        return fail(error, "%s cannot be read: %s", path, strerror(errno));
    uint64_t text = remote_put_string(remote, "libmemattach-preload.so", error);
    if (!text || !remote_syscall(remote, SYS_memfd_create,
                                 (uint64_t[6]){text, MFD_CLOEXEC | MFD_ALLOW_SEALING}, &fd, error))
        return false;
    if (fd < 0)
        return fail(error, "it cannot create a memfd: %s; check its descriptor limit", strerror((int)-fd));

    AUTO_CLOSE int copy = channel_open_new_memfd(remote->tracee->tid, (int)fd);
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

// `handle` becomes STUB_NOT_LOCKED if another thread holds the loader's lock.
static bool load(struct remote *remote, const char *path, long *handle, struct error *error)
{
    const struct modules *modules = remote->tracing->modules;
    *handle = 0;
    if (!set_dlerror_aside(remote, modules, error) ||
        (library_is_visible(remote->target, path) && !call_dlopen(remote, modules, path, handle, error)))
        return false;
    // The memfd also serves if the file is visible but the program's user may not read it.
    if (!*handle && !load_from_memory(remote, modules, path, handle, error))
        return false;
    return *handle || take_dlerror(remote, modules, error);
}

// Waits until no thread is in the loader. The delay is lifted after a while, because the thread in the loader
// may be waiting for a delayed one.
static bool await_loader(struct borrowing *borrowing, struct loader_delay *delay, struct error *error)
{
    enum { RETRY_US = 200, LONGEST_DELAY_US = 50000 };
    struct tracing *tracing = borrowing->tracing;
    for (;;) {
        if (delay->since_us && monotonic_us() - delay->since_us > LONGEST_DELAY_US)
            loader_delay_end(delay);
        tracing_sleep(tracing, RETRY_US);
        bool is_free = loader_locks_are_free(tracing->modules);
        if (!safe_point_may_wait(
                borrowing,
                is_free ? "inside fork or the dynamic loader" : "holding the dynamic loader's lock", error))
            return false;
        if (is_free)
            return true;
    }
}

bool load_library(struct borrowing *borrowing, const char *path, struct error *error)
{
    AUTO_FREE struct loader_delay *delay = must_calloc(1, sizeof *delay);
    long handle = STUB_NOT_LOCKED;
    bool is_fine = true;
    struct thread_heap heap;
    thread_heap_init(&heap, borrowing->tracing->modules);
    while (is_fine && handle == STUB_NOT_LOCKED && (is_fine = borrow_thread(borrowing, error))) {
        bool is_clear = false;
        is_fine = loader_delay_start(delay, &borrowing->remote, &is_clear, error) &&
                  (!is_clear || (thread_heap_switch(&heap, &borrowing->remote, error) &&
                                 load(&borrowing->remote, path, &handle, error)));
        thread_heap_restore(&heap, &borrowing->remote);
        return_thread(borrowing);
        is_fine = is_fine && (handle != STUB_NOT_LOCKED || await_loader(borrowing, delay, error));
    }
    loader_delay_deinit(delay);
    return is_fine;
}
