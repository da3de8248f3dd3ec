#include "attach/hooking.h"

#include "attach/hook_sites.h"
#include "attach/jumps.h"
#include "attach/load_library.h"
#include "attach/program_check.h"
#include "attach/safe_point.h"
#include "attach/seccomp.h"
#include "attach/signals.h"
#include "attach/world.h"
#include "share/patch/plan.h"
#include "share/runtimes/lua.h"
#include "share/util/files.h"
#include "share/util/units.h"
#include "share/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

enum { ATTACH_PATIENCE_US = 10000000, SHORT_PATIENCE_US = 1000000, RETRY_US = 2000 };

static const char already_recorded[] = "another memattach is recording it; stop that one first";

struct hooking {
    struct recording *recording;
    struct target *target;
    struct modules modules;
    struct libc_entries libc;
    struct hook_sites sites;
    struct library_interface library; // a copy, which the program could have forged
    struct remote remote;
    struct seccomp_limits limits;
};

static struct hooking *hooking_new(struct recording *recording)
{
    struct hooking *hooking = must_calloc(1, sizeof *hooking);
    hooking->recording = recording;
    hooking->target = &recording->target;
    signals_hold_job_control(true);
    modules_init(&hooking->modules, hooking->target);
    return hooking;
}

static void hooking_free(struct hooking *hooking)
{
    hook_sites_deinit(&hooking->sites);
    modules_deinit(&hooking->modules);
    free(hooking);
    signals_hold_job_control(false);
}

static bool borrow_thread(struct hooking *hooking, enum safety safety, uint64_t patience_us,
                          struct error *error)
{
    struct tracee tracee;
    if (safety == SAFE_FOR_LIBC && hooking->sites.allocator_in_application)
        safety = SAFE_FOR_LIBC_UNSEEN_ALLOCATOR;
    return safe_point_find(&tracee, &hooking->modules, safety, patience_us, error) &&
           remote_init(&hooking->remote, &tracee, hooking->target, &hooking->libc, error);
}

static bool read_library(struct hooking *hooking)
{
    uint64_t address = hooking->recording->interface;
    return address && target_read(hooking->target, address, &hooking->library, sizeof hooking->library) &&
           hooking->library.prepare;
}

static bool find_library(struct hooking *hooking)
{
    hooking->recording->interface = modules_symbol(&hooking->modules, ROLE_OURS, LIBRARY_SYMBOL_NAME).address;
    return read_library(hooking);
}

// Failing to free the session is no error: it is idle, and the next attach tries again.
static bool unhook(struct hooking *hooking, struct error *error)
{
    struct error ignored;
    bool idle;
    long result;
    if (!jumps_remove(hooking->target, &hooking->library, &idle, error))
        return false;
    if (idle && hooking->library.session_id &&
        borrow_thread(hooking, SAFE_FOR_SYSCALLS, SHORT_PATIENCE_US, &ignored)) {
        remote_call(&hooking->remote, hooking->library.release, 0, 0, &result, &ignored);
        remote_deinit(&hooking->remote);
    }
    return true;
}

// The lock does not reach a memattach in another container, or one that started the program.
static bool has_live_reader(const struct hooking *hooking)
{
    enum { LISTEN_US = 300000 };
    const struct target *target = hooking->target;
    uint64_t header = hooking->library.wire_header, open_id = 0, first_beat = 0, beat = 0;
    uint32_t finished = 0;
    if (!target_read(target, hooking->library.gate, &open_id, sizeof open_id) || !open_id ||
        !target_read(target, header + offsetof(struct wire_header, heartbeat), &first_beat,
                     sizeof first_beat))
        return false;
    // The reader of a memattach that was just killed may still be finishing.
    for (uint64_t deadline = monotonic_us() + LISTEN_US; !finished && monotonic_us() < deadline;
         sleep_us(RETRY_US)) {
        target_read(target, header + offsetof(struct wire_header, heartbeat), &beat, sizeof beat);
        target_read(target, header + offsetof(struct wire_header, finished), &finished, sizeof finished);
    }
    return !finished && beat != first_beat;
}

// What a killed memattach left, or a recorded parent passed on.
static bool clear_leftovers(struct hooking *hooking, struct error *error)
{
    if (!find_library(hooking) ||
        (!hooking->library.session_id && !jumps_present(hooking->target, &hooking->library.plan)))
        return true;
    return has_live_reader(hooking) ? fail(error, "%s", already_recorded) : unhook(hooking, error);
}

static bool examine_program(struct hooking *hooking, const struct options *options, struct error *error)
{
    AUTO_CLOSE int program = reopen_regular(proc_open(target_view(hooking->target), "exe", O_PATH));
    if (!program_check_running(program, error))
        return false;
    hooking->recording->lock = proc_open(hooking->target->pid, "", O_RDONLY | O_DIRECTORY);
    if (flock(hooking->recording->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return fail(error, "%s", already_recorded);
    // A program that has only just started may still be loading libc.
    for (uint64_t deadline = monotonic_us() + SHORT_PATIENCE_US;
         !libc_entries_find(&hooking->libc, &hooking->modules, error);) {
        if (monotonic_us() >= deadline || !target_is_alive(hooking->target))
            return false;
        sleep_us(RETRY_US);
        modules_refresh(&hooking->modules);
    }
    return seccomp_check(hooking->target, options, &hooking->limits, error);
}

static bool make_plan(struct hooking *hooking, struct error *warning, struct error *error)
{
    modules_forget_pages(&hooking->modules);
    plan_reset(&hooking->library.plan, hooking->library.mapped_page_count);
    return hook_sites_plan(&hooking->sites, &hooking->modules, hooking->library.hooks, &hooking->library.plan,
                           warning, error);
}

static bool inject(struct hooking *hooking, const char *path, struct error *error)
{
    enum load_result result;
    uint64_t deadline = monotonic_us() + ATTACH_PATIENCE_US;
    do {
        if (!borrow_thread(hooking, SAFE_FOR_LIBC, ATTACH_PATIENCE_US, error))
            return false;
        result = load_library(&hooking->remote, &hooking->modules, path, error);
        remote_deinit(&hooking->remote);
    } while (result == LOAD_HINDERED && monotonic_us() < deadline && !signals_cancel_pending());
    return result == LOAD_DONE;
}

static bool ensure_library(struct hooking *hooking, const struct setup *setup, struct error *error)
{
    struct error ignored;
    size_t known_modules = hooking->modules.list.count;
    hook_sites_init(&hooking->sites, &hooking->modules, &setup->options, setup->options.follow_forks);
    if (!pools_check_sites(&setup->options.pools, &hooking->sites, error))
        return false;
    if (find_library(hooking))
        return true;
    // A trial plan, so that a program that cannot be patched is refused untouched.
    if (!make_plan(hooking, &ignored, error) || !inject(hooking, setup->helpers.library, error))
        return false;
    modules_refresh(&hooking->modules);
    if (!hooking->modules.libc)
        return fail(error, "it ended, or called exec, meanwhile");
    if (hooking->modules.list.count != known_modules + 1) {
        hook_sites_deinit(&hooking->sites);
        hook_sites_init(&hooking->sites, &hooking->modules, &setup->options, setup->options.follow_forks);
    }
    return find_library(hooking) ||
           fail(error, "the tracking library was loaded, but is not among its mappings");
}

static bool write_request(struct hooking *hooking, const struct session_settings *settings,
                          const struct named_pipe *pipe)
{
    struct library_interface *library = &hooking->library;
    uint64_t address = hooking->recording->interface;
    library->request = (struct attach_request){*settings, .pipe_inode = pipe->inode,
                                               .borrowed_stack = hooking->remote.frame};
    memcpy(library->request.pipe_path, pipe->path, sizeof pipe->path);
    return target_write(hooking->target, address + offsetof(struct library_interface, request),
                        &library->request, sizeof library->request) &&
           target_write(hooking->target, address + offsetof(struct library_interface, plan), &library->plan,
                        sizeof library->plan);
}

// With a thread borrowed. `result` is the library's, where that is what failed.
static bool start_session(struct hooking *hooking, const struct session_settings *settings, long *result,
                          struct error *error)
{
    struct recording *recording = hooking->recording;
    struct remote *remote = &hooking->remote;
    struct attach_request answer;
    struct named_pipe pipe;
    struct channel channel;
    AUTO_FREE char *status = proc_read(remote->tracee.tid, "status", NULL);
    named_pipe_init(&pipe, recording->control, hooking->target->root,
                    (uid_t)proc_status_number(status, "Uid"));
    bool prepared =
        (write_request(hooking, settings, &pipe) || fail(error, "it ended meanwhile")) &&
        remote_call(remote, hooking->library.prepare, 0, 0, result, error) && *result == 0 &&
        (target_read(hooking->target, recording->interface + offsetof(struct library_interface, request),
                     &answer, sizeof answer) ||
         fail(error, "it ended meanwhile")) &&
        channel_adopt(&channel, remote->tracee.tid, &answer, &pipe, error);
    named_pipe_deinit(&pipe);
    return prepared && recording_send_image(recording, &channel, settings, error) &&
           jumps_write(remote, &hooking->library.plan,
                       recording->interface + offsetof(struct library_interface, request.stack_pointers),
                       error) &&
           remote_call(remote, hooking->library.begin, 0, 0, result, error) && *result == 0;
}

static bool install(struct hooking *hooking, const struct session_settings *settings, struct error *warning,
                    struct error *error)
{
    // Another thread can map something just where the plan has its thunks.
    enum { PLANS = 8 };
    long result = -EEXIST;
    for (int plan = 0; plan < PLANS && result == -EEXIST; plan++) {
        if (plan > 0)
            modules_refresh(&hooking->modules);
        if (!read_library(hooking))
            return fail(error, "it ended, or called exec, meanwhile");
        world_await_quiet(hooking->target->pid);
        if ((plan == 0 && !make_plan(hooking, warning, error)) ||
            !borrow_thread(hooking, SAFE_FOR_LIBC, ATTACH_PATIENCE_US, error))
            return false;
        // So may the borrowed thread, for its stack. Later plans are therefore made while it is held.
        if (plan > 0)
            modules_refresh(&hooking->modules);
        result = 0;
        bool started = (plan == 0 || make_plan(hooking, warning, error)) &&
                       start_session(hooking, settings, &result, error);
        remote_deinit(&hooking->remote);
        if (started)
            return true;
    }
    if (result != 0)
        error_set(error, "the tracking library cannot start in it: %s; %s", strerror((int)-result),
                  result == -EINVAL   ? "it needs Linux 4.14 or later"
                  : result == -ENOMEM ? "check its limit on memory, and that it has at most 4096 modules"
                                      : "check its limits on memory and descriptors");
    return false;
}

// The address space outlasts the last thread by a moment.
static bool is_ending(const struct target *target)
{
    return !target_is_alive(target) || !proc_live_thread(target->pid);
}

bool hooking_attach(struct recording *recording, const struct setup *setup, const char *join_address,
                    struct error *warning, struct error *error)
{
    struct hooking *hooking = hooking_new(recording);
    bool attached = examine_program(hooking, &setup->options, error) && clear_leftovers(hooking, error) &&
                    ensure_library(hooking, setup, error);
    if (attached) {
        struct session_settings settings = channel_settings(hooking->target, &setup->options);
        settings.loader_debug = module_symbol(&hooking->modules, hooking->modules.loader, "_r_debug").address;
        snprintf(settings.join_address, sizeof settings.join_address, "%s",
                 hooking->limits.forbids_asking ? "" : join_address);
        if (library_is_visible(hooking->target, setup->helpers.library))
            snprintf(settings.library_path, sizeof settings.library_path, "%s", setup->helpers.preload);
        if (hooking->limits.forbids_lua && settings.runtimes >> RUNTIME_LUA & 1) {
            settings.runtimes &= ~(1U << RUNTIME_LUA);
            if (modules_symbol(&hooking->modules, ROLE_APPLICATION, LUA_MARKER).address)
                error_set(
                    warning,
                    "Lua is not recorded: the seccomp filter may kill for calls that a Lua state makes");
        }
        recording->session_id = settings.id;
        recording->must_unhook = true;
        attached = install(hooking, &settings, warning, error);
    }
    if (!attached && (hooking->remote.tracee.vanished || is_ending(hooking->target)))
        error_set(error, "it ended, or called exec, meanwhile");
    hooking_free(hooking);
    return attached;
}

bool hooking_detach(struct recording *recording, struct error *error)
{
    if (!recording->must_unhook || !target_is_alive(&recording->target))
        return true;
    struct hooking *hooking = hooking_new(recording);
    // If our reader hung, another memattach may have taken over since.
    bool is_ours = read_library(hooking) && hooking->library.session_id == recording->session_id;
    bool detached =
        !is_ours || (libc_entries_find(&hooking->libc, &hooking->modules, error) && unhook(hooking, error));
    hooking_free(hooking);
    recording->must_unhook = false;
    return detached || is_ending(&recording->target);
}
