#include "preload/control/interface.h"

#include "preload/base/patching.h"
#include "preload/control/children.h"
#include "preload/control/lifecycle.h"
#include "preload/control/loader.h"
#include "preload/control/runtimes.h"
#include "preload/events/sampling.h"
#include "preload/hooks/allocators/any.h"
#include "preload/hooks/allocators/jemalloc.h"
#include "preload/hooks/allocators/mimalloc.h"
#include "preload/hooks/descriptors.h"
#include "preload/hooks/exec.h"
#include "preload/hooks/low_memory.h"
#include "preload/hooks/mappings.h"
#include "preload/hooks/namespaces.h"
#include "preload/hooks/pools.h"
#include "preload/hooks/rehook.h"
#include "preload/hooks/sampled.h"
#include "preload/hooks/sandboxing.h"
#include "preload/hooks/thread_names.h"
#include "preload/hooks/unwind_data.h"

#include <fcntl.h>
#include <sys/stat.h>

// This descriptor is open from prepare until begin. Its inode identifies it if memattach dies in between.
static struct {
    int fd;
    uint64_t inode;
} shared_memory = {-1, 0};

static uint64_t inode_of(int fd, mode_t type)
{
    struct stat status = {0};
    return SYSCALL(fstat, fd, &status) == 0 && (status.st_mode & S_IFMT) == type ? status.st_ino : 0;
}

static void close_shared_memory(void)
{
    if (shared_memory.fd >= 0 && inode_of(shared_memory.fd, S_IFREG) == shared_memory.inode)
        SYSCALL(close, shared_memory.fd);
    shared_memory.fd = -1;
}

// Opens the named pipe if the program can reach it, or else an anonymous one. `ends` gets {read, write}.
static long open_pipe(const struct attach_request *request, int ends[2])
{
    const int flags = O_NONBLOCK | O_CLOEXEC;
    long fd = -1;
    if (request->pipe_path[0])
        fd = SYSCALL(openat, AT_FDCWD, request->pipe_path, O_RDWR | O_NOFOLLOW | O_NOCTTY | flags);
    if (fd >= 0 && inode_of((int)fd, S_IFIFO) == request->pipe_inode) {
        ends[0] = ends[1] = (int)fd;
        return 0;
    }
    if (fd >= 0)
        SYSCALL(close, fd);
    return SYSCALL(pipe2, ends, flags);
}

static long prepare(void)
{
    struct attach_request *request = &library_interface.request;
    int ends[2] = {-1, -1};
    library_interface.is_unhooked = 0;
    close_shared_memory();
    patching_start_session();
    long result = patching_map_pages(&library_interface);
    if (result == 0)
        result = SYSCALL(memfd_create, "memattach", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (result < 0)
        return result;
    // memattach sets the size, because in the program RLIMIT_FSIZE could raise a signal.
    shared_memory.fd = (int)result;
    shared_memory.inode = inode_of(shared_memory.fd, S_IFREG);
    result = open_pipe(request, ends);
    if (result == 0)
        result = lifecycle_create(&request->settings, shared_memory.fd, ends[1], ends[0]);
    if (result != 0) {
        close_shared_memory();
        return result;
    }
    request->untouched_page = request->settings.wants_huge_pages ? (uintptr_t)&current_session->code : 0;
    request->memory_fd = shared_memory.fd;
    request->pipe_fd = current_session->channel.write_fd;
    return 0;
}

static long begin(void)
{
    close_shared_memory();
    return lifecycle_begin();
}

static long start_runtimes(void)
{
    lifecycle_start_runtimes(FOUND_RUNNING);
    return 0;
}

static long release(void)
{
    library_interface.is_unhooked = 0;
    if (!session_is_unused())
        return -EBUSY;
    close_shared_memory();
    lifecycle_end();
    return 0;
}

void interface_init(void)
{
    struct library_interface *interface = &library_interface;
    interface->hooks[HOOK_MALLOC] = (uintptr_t)hook_malloc;
    interface->hooks[HOOK_CALLOC] = (uintptr_t)hook_calloc;
    interface->hooks[HOOK_MEMALIGN] = (uintptr_t)hook_memalign;
    interface->hooks[HOOK_POSIX_MEMALIGN] = (uintptr_t)hook_posix_memalign;
    interface->hooks[HOOK_REALLOC] = (uintptr_t)hook_realloc;
    interface->hooks[HOOK_REALLOCARRAY] = (uintptr_t)hook_reallocarray;
    interface->hooks[HOOK_RESIZE_IN_PLACE] = (uintptr_t)hook_resize_in_place;
    interface->hooks[HOOK_STRDUP] = (uintptr_t)hook_strdup;
    interface->hooks[HOOK_FREE] = (uintptr_t)hook_free;
    interface->hooks[HOOK_NEW] = (uintptr_t)hook_new;
    interface->hooks[HOOK_SAMPLED_MALLOC] = (uintptr_t)hook_sampled_malloc;
    interface->hooks[HOOK_SAMPLED_CALLOC] = (uintptr_t)hook_sampled_calloc;
    interface->hooks[HOOK_SAMPLED_REALLOC] = (uintptr_t)hook_sampled_realloc;
    interface->hooks[HOOK_SAMPLED_LIBC_MALLOC] = (uintptr_t)hook_sampled_libc_malloc;
    interface->hooks[HOOK_SAMPLED_LIBC_CALLOC] = (uintptr_t)hook_sampled_libc_calloc;
    interface->hooks[HOOK_SAMPLED_LIBC_REALLOC] = (uintptr_t)hook_sampled_libc_realloc;
    interface->hooks[HOOK_MALLOCX] = (uintptr_t)hook_mallocx;
    interface->hooks[HOOK_RALLOCX] = (uintptr_t)hook_rallocx;
    interface->hooks[HOOK_SAMPLED_MALLOCX] = (uintptr_t)hook_sampled_mallocx;
    interface->hooks[HOOK_SAMPLED_RALLOCX] = (uintptr_t)hook_sampled_rallocx;
    interface->hooks[HOOK_MALLOC_AT] = (uintptr_t)hook_malloc_at;
    interface->hooks[HOOK_ALLOCATOR] = (uintptr_t)hook_allocator;
    interface->hooks[HOOK_MALLCTL] = (uintptr_t)hook_mallctl;
    interface->hooks[HOOK_HEAP_DESTROY] = (uintptr_t)hook_heap_destroy;
    interface->hooks[HOOK_LOADER] = (uintptr_t)hook_loader;
    interface->hooks[HOOK_EXECVE] = (uintptr_t)hook_execve;
    interface->hooks[HOOK_EXECVEAT] = (uintptr_t)hook_execveat;
    interface->hooks[HOOK_FEXECVE] = (uintptr_t)hook_fexecve;
    interface->hooks[HOOK_GUARD_WITH_RESULT] = (uintptr_t)guard_with_result;
    interface->hooks[HOOK_GUARD_WITHOUT_RESULT] = (uintptr_t)guard_without_result;
    interface->hooks[HOOK_GUARD_ANY] = (uintptr_t)guard_any;
    interface->hooks[HOOK_MAPPING] = (uintptr_t)hook_mapping;
    interface->hooks[HOOK_MPROTECT] = (uintptr_t)hook_mprotect;
    interface->hooks[HOOK_RUNTIME] = (uintptr_t)hook_runtime;
    interface->hooks[HOOK_POOL] = (uintptr_t)hook_pool;
    interface->hooks[HOOK_PRCTL] = (uintptr_t)hook_prctl;
    interface->hooks[HOOK_SYSCALL] = (uintptr_t)hook_any_syscall;
    interface->hooks[HOOK_MLOCKALL] = (uintptr_t)hook_mlockall;
    interface->hooks[HOOK_DUP] = (uintptr_t)hook_dup;
    interface->hooks[HOOK_THREAD_NAME] = (uintptr_t)hook_thread_name;
    interface->hooks[HOOK_UNWIND_DATA] = (uintptr_t)hook_unwind_data;
    interface->hooks[HOOK_RAW_FORK] = (uintptr_t)hook_raw_fork;
    interface->hooks[HOOK_CLONE] = (uintptr_t)hook_clone;
    interface->hooks[HOOK_UNSHARE] = (uintptr_t)hook_unshare;
    interface->hooks[HOOK_SETNS] = (uintptr_t)hook_setns;
    interface->hooks[HOOK_EXIT] = (uintptr_t)hook_exit;
    interface->hooks[HOOK_DATA_THREADS] = (uintptr_t)thread_table;
    interface->hooks[HOOK_DATA_FILTER] = (uintptr_t)sample_filters[HEAP_SAMPLES];
    interface->active_session = (uintptr_t)&recording.session_id;
    interface->begin = (uintptr_t)begin;
    interface->start_runtimes = (uintptr_t)start_runtimes;
    interface->release = (uintptr_t)release;
    // memattach takes this field as the sign that the others are filled in.
    __atomic_store_n(&interface->prepare, (uintptr_t)prepare, __ATOMIC_RELEASE);
}
