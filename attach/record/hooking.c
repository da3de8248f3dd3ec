#include "attach/record/hooking.h"

#include "attach/inject/hook_sites.h"
#include "attach/inject/jumps.h"
#include "attach/inject/load_library.h"
#include "attach/inject/loader_locks.h"
#include "attach/inject/pool_sites.h"
#include "attach/process/limits.h"
#include "attach/process/program_check.h"
#include "share/elf/patch_plan.h"
#include "share/protocol/api_status.h"
#include "share/protocol/runtimes/lua.h"
#include "share/protocol/wire.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

enum { SHORT_TIMEOUT_US = 1000000, RETRY_US = 2000 };

static bool already_recorded(struct error *error)
{
    error->code = API_ALREADY_RECORDED;
    return fail(error, "another memattach is recording it; stop that one first");
}

static uint64_t short_timeout_us(const struct recording *recording)
{
    return MINIMUM(recording->timeout_us, SHORT_TIMEOUT_US);
}

// Returns how long to wait for what a killed memattach has left. A watch does not wait, but comes back.
static uint64_t leftover_timeout_us(const struct recording *recording)
{
    return recording->is_watched ? recording->timeout_us : ATTACH_TIMEOUT_US;
}

struct hooking {
    struct recording *recording;
    struct target *target;
    const struct setup *setup; // NULL for a detach
    const poll_list *others;
    struct modules modules;
    struct hook_sites sites;
    struct library_interface library; // a copy, which the program could have forged
    struct seccomp_request seccomp;
    long filter_count; // the number of filters when they were checked
    struct borrowing borrowing;
    struct session_settings settings;
    struct error *warning;
};

static struct hooking *hooking_new(struct recording *recording)
{
    struct hooking *hooking = must_calloc(1, sizeof *hooking);
    hooking->recording = recording;
    hooking->target = &recording->target;
    modules_init(&hooking->modules, hooking->target);
    return hooking;
}

static void hooking_free(struct hooking *hooking)
{
    vector_deinit(&hooking->sites.list);
    modules_deinit(&hooking->modules);
    free(hooking);
}

static struct borrowing *borrowing_for_libc(struct hooking *hooking, struct tracing *tracing)
{
    enum safety safety =
        hooking->sites.allocator_in_application ? SAFE_FOR_LIBC_UNSEEN_ALLOCATOR : SAFE_FOR_LIBC;
    hooking->borrowing = (struct borrowing){tracing,
                                            safety,
                                            hooking->recording->timeout_us,
                                            &hooking->seccomp,
                                            hooking->others->items,
                                            hooking->others->count};
    return &hooking->borrowing;
}

#define WRITE_TO_LIBRARY(hooking, field) \
    target_write((hooking)->target, \
                 (hooking)->recording->interface + offsetof(struct library_interface, field), \
                 &(hooking)->library.field, sizeof(hooking)->library.field)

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

// A failure here is not an error, because the session is idle and the next attach tries again.
static void release_session(struct hooking *hooking, struct tracing *tracing)
{
    struct seccomp_request seccomp = {TO_RELEASE, hooking->recording->is_forced};
    struct borrowing *borrowing = &hooking->borrowing;
    struct error ignored;
    long result = -EBUSY;
    *borrowing = (struct borrowing){tracing, SAFE_FOR_SYSCALLS, SHORT_TIMEOUT_US, &seccomp};
    for (uint64_t deadline = monotonic_us() + SHORT_TIMEOUT_US; borrow_thread(borrowing, &ignored);
         tracing_sleep(tracing, RETRY_US)) {
        bool has_run = remote_call(&borrowing->remote, hooking->library.release, 0, 0, &result, &ignored);
        return_thread(borrowing);
        if (!has_run || result != -EBUSY || monotonic_us() >= deadline)
            break;
    }
    hooking->library.is_unhooked = result != 0;
    WRITE_TO_LIBRARY(hooking, is_unhooked);
}

static bool unhook(struct tracing *tracing, void *context, struct error *error)
{
    struct hooking *hooking = context;
    const uint64_t shut = 0;
    target_write(hooking->target, hooking->library.active_session, &shut, sizeof shut);
    if (!jumps_remove(tracing, &hooking->library.plan, error))
        return false;
    if (hooking->library.session_id)
        release_session(hooking, tracing);
    return true;
}

// The lock does not exclude a memattach in another container, or one that started the program. So this
// watches the reader's heartbeat.
static bool has_live_reader(const struct hooking *hooking)
{
    enum { LISTEN_US = 500000 };
    const struct target *target = hooking->target;
    uint64_t header = hooking->library.wire_header, open_id = 0, beat = 0, beat_us = 0, now = monotonic_us();
    uint32_t finished = 0;
    if (!target_read(target, hooking->library.active_session, &open_id, sizeof open_id) || !open_id ||
        !target_read(target, header + offsetof(struct wire_header, heartbeat), &beat, sizeof beat))
        return false;
    // A session that was attached, and whose lock was free, has most likely lost its memattach.
    // Its reader is then finishing, which can take seconds on a busy machine.
    uint64_t start_us = now, longest_us = hooking->library.request.settings.came_by_handshake
                                              ? LISTEN_US
                                              : MAXIMUM(leftover_timeout_us(hooking->recording), LISTEN_US);
    for (; !finished && now - start_us < longest_us && now - MAXIMUM(beat_us, start_us) < LISTEN_US;
         now = monotonic_us()) {
        uint64_t last = beat;
        sleep_us(RETRY_US);
        target_read(target, header + offsetof(struct wire_header, heartbeat), &beat, sizeof beat);
        target_read(target, header + offsetof(struct wire_header, finished), &finished, sizeof finished);
        beat_us = beat != last ? monotonic_us() : beat_us;
    }
    return !finished && beat_us && now - beat_us < LISTEN_US;
}

// Removes the session and jumps that a killed memattach left, or that were inherited from a recorded parent.
static bool clear_leftovers(struct hooking *hooking, struct error *error)
{
    if (!find_library(hooking) ||
        (!hooking->library.session_id && !jumps_present(hooking->target, &hooking->library.plan)))
        return true;
    return has_live_reader(hooking) ? already_recorded(error)
                                    : threads_run(&hooking->modules, unhook, hooking, error);
}

static bool check_seccomp(struct tracing *tracing, void *context, struct error *error)
{
    struct hooking *hooking = context;
    return seccomp_check(tracing, &hooking->seccomp, error);
}

// The tracer of a killed memattach keeps the lock until it has restored the threads, which can take seconds
// on a busy machine. So only a lock whose owner is alive is a reason to give up early.
static bool take_lock(struct recording *recording)
{
    recording->lock = proc_open(recording->target.pid, "", O_RDONLY | O_DIRECTORY);
    return lock_within(recording->lock, short_timeout_us(recording)) || errno != EWOULDBLOCK ||
           (!proc_live_thread(proc_lock_owner(recording->lock)) &&
            lock_within(recording->lock, leftover_timeout_us(recording)));
}

static bool examine_program(struct hooking *hooking, const struct options *options, struct error *error)
{
    AUTO_CLOSE int program = reopen_regular(proc_open(target_view(hooking->target), "exe", O_PATH));
    if (!program_check_running(program, error) ||
        !limits_check(hooking->target, options->sample_interval != 0, error))
        return false;
    if (!take_lock(hooking->recording))
        return already_recorded(error);
    // A program that has only just started may still be loading libc.
    for (uint64_t deadline = monotonic_us() + short_timeout_us(hooking->recording);
         !hooking->modules.libc || !hooking->modules.loader;) {
        if (monotonic_us() >= deadline || !target_is_alive(hooking->target))
            return fail(error, "it has not loaded glibc, which the tracking library needs");
        sleep_us(RETRY_US);
        modules_refresh(&hooking->modules);
    }
    hooking->seccomp =
        (struct seccomp_request){TO_ATTACH, options->force, options_must_follow_forks(options)};
    hooking->filter_count = seccomp_most_filters(hooking->target);
    return !seccomp_needs_check(hooking->target) ||
           threads_run(&hooking->modules, check_seccomp, hooking, error);
}

static bool make_plan(struct hooking *hooking, struct error *warning, struct error *error)
{
    modules_forget_pages(&hooking->modules);
    plan_reset(&hooking->library.plan, hooking->library.mapped_page_count);
    return hook_sites_plan(&hooking->sites, &hooking->modules, hooking->library.hooks, &hooking->library.plan,
                           warning, error);
}

static bool inject(struct tracing *tracing, void *context, struct error *error)
{
    struct hooking *hooking = context;
    return load_library(borrowing_for_libc(hooking, tracing), hooking->setup->helpers.library, error);
}

static bool ensure_library(struct hooking *hooking, const struct setup *setup, struct error *error)
{
    struct error ignored;
    size_t known_modules = hooking->modules.list.count;
    hook_sites_find(&hooking->sites, &hooking->modules, &setup->options);
    if (!pools_check_sites(&setup->options.pools, &hooking->sites, error))
        return false;
    if (find_library(hooking))
        return true;
    // A trial plan comes first, so that a program that cannot be patched is refused untouched.
    if (!make_plan(hooking, &ignored, error) || !threads_run(&hooking->modules, inject, hooking, error))
        return false;
    modules_refresh(&hooking->modules);
    if (!hooking->modules.libc)
        return fail(error, TARGET_ENDED_OR_EXECED);
    if (hooking->modules.list.count != known_modules + 1)
        hook_sites_find(&hooking->sites, &hooking->modules, &setup->options);
    return find_library(hooking) ||
           fail(error, "the tracking library was loaded, but is not among its mappings");
}

// If the library's call fails, `result` holds its error.
static bool prepare_session(struct hooking *hooking, const struct named_pipe *pipe, struct channel *channel,
                            long *result, struct error *error)
{
    struct recording *recording = hooking->recording;
    struct remote *remote = &hooking->borrowing.remote;
    struct attach_request *request = &hooking->library.request;
    *request = (struct attach_request){hooking->settings, .pipe_inode = pipe->inode};
    memcpy(request->pipe_path, pipe->path, sizeof pipe->path);
    return ((WRITE_TO_LIBRARY(hooking, request) && WRITE_TO_LIBRARY(hooking, plan)) ||
            fail(error, TARGET_ENDED)) &&
           remote_call(remote, hooking->library.prepare, 0, 0, result, error) && *result == 0 &&
           (target_read(hooking->target, recording->interface + offsetof(struct library_interface, request),
                        request, sizeof *request) ||
            fail(error, TARGET_ENDED)) &&
           channel_adopt(channel, remote->tracee->tid, request, pipe, error) &&

           // The memfd has the lowest free number, which the program may expect for its next file.
           remote_syscall(remote, SYS_close, (uint64_t[6]){(uint64_t)request->memory_fd}, &(long){0}, error);
}

static void note_stack_pointers(struct attach_request *request, size_t *count, const tracee_list *threads)
{
    vector_for_each(thread, threads) {
        if ((*thread)->stop != STOP_GONE && *count < LENGTH(request->stack_pointers))
            request->stack_pointers[(*count)++] = all_stop_sp(*thread);
    }
}

static bool write_jumps(struct hooking *hooking, struct error *error)
{
    struct borrowing *borrowing = &hooking->borrowing;
    struct all_stop all;
    size_t count = 0;

    bool is_written = jumps_stop_threads(&all, borrowing->tracing, error) &&
                      jumps_write(&all, &borrowing->remote, &hooking->library.plan, error);
    note_stack_pointers(&hooking->library.request, &count, &all.stopped);
    note_stack_pointers(&hooking->library.request, &count, &all.sleepers);
    all_stop_deinit(&all);
    WRITE_TO_LIBRARY(hooking, request.stack_pointers);
    return is_written;
}

// From here on the library notices new filters by itself.
static bool check_no_filter_came(const struct hooking *hooking, struct error *error)
{
    return seccomp_most_filters(hooking->target) <= hooking->filter_count ||
           fail(error, "it installed a seccomp filter during the attach; try again");
}

// The loader's lock keeps the list of modules from changing while the library reads it.
static bool begin_session(struct hooking *hooking, long *result, struct error *error)
{
    struct borrowing *borrowing = &hooking->borrowing;
    struct remote *remote = &borrowing->remote;
    for (bool has_jumps = false; borrow_thread(borrowing, error); has_jumps = true) {
        hooking->library.request.borrowed_stack = remote->frame;
        WRITE_TO_LIBRARY(hooking, request.borrowed_stack);
        bool has_run =
            (has_jumps || (write_jumps(hooking, error) && check_no_filter_came(hooking, error))) &&
            loader_call_locked(remote, hooking->library.begin, 0, 0, result, error) &&
            (*result != 0 || remote_call(remote, hooking->library.start_runtimes, 0, 0, result, error));
        return_thread(borrowing);
        if (*result != STUB_NOT_LOCKED)
            return has_run && *result == 0;
        *result = 0;
        if (!loader_await_dlopen(borrowing, error))
            break;
    }
    return false;
}

static bool plan_anew(struct hooking *hooking, struct error *error)
{
    if (!remote_map_scratch(&hooking->borrowing.remote, error))
        return false;
    modules_refresh(&hooking->modules);
    return make_plan(hooking, hooking->warning, error);
}

static bool start_session(struct hooking *hooking, struct tracing *tracing, const struct named_pipe *pipe,
                          bool plans_anew, long *result, struct error *error)
{
    struct channel channel = {-1, -1};
    *result = 0;
    if (!borrow_thread(borrowing_for_libc(hooking, tracing), error))
        return false;
    bool is_prepared =
        (!plans_anew || plan_anew(hooking, error)) && prepare_session(hooking, pipe, &channel, result, error);
    return_thread(&hooking->borrowing);
    // The slow steps are done while no thread is held.
    is_prepared =
        is_prepared && recording_send_image(hooking->recording, &channel, &hooking->settings, error);
    channel_deinit(&channel);
    if (is_prepared && hooking->library.request.untouched_page)
        target_write(hooking->target, hooking->library.request.untouched_page, "", 1);
    return is_prepared && jumps_prepare(tracing, &hooking->library.plan, error) &&
           begin_session(hooking, result, error);
}

static const char *advice_for(long result)
{
    switch (-result) {
    case EINVAL:
        return "it needs Linux 4.14 or later";
    case ENOMEM:
        return "check its limit on memory";
    case EPERM:
        return "the sandbox that it has entered forbids recording";
    case EBUSY:
        return "it is still freeing an earlier recording; try again";
    default:
        return "check its limits on memory and descriptors";
    }
}

static bool install(struct tracing *tracing, void *context, struct error *error)
{
    // Another thread can map something just where the plan has its thunks. So can the borrowed thread, for
    // its scratch stack, and later plans are therefore made while it is held.
    enum { PLANS = 8 };
    struct hooking *hooking = context;
    struct named_pipe pipe;
    long result = -EEXIST;
    bool has_started = false;
    AUTO_FREE char *status = proc_read(target_view(hooking->target), "status", NULL);
    named_pipe_init(&pipe, hooking->recording->control, hooking->target->root,
                    (uid_t)proc_status_number(status, "Uid"));
    for (int plan = 0; plan < PLANS && result == -EEXIST; plan++) {
        result = 0;
        has_started = (read_library(hooking) || fail(error, TARGET_ENDED_OR_EXECED)) &&
                      (plan > 0 || make_plan(hooking, hooking->warning, error)) &&
                      start_session(hooking, tracing, &pipe, plan > 0, &result, error);
    }
    named_pipe_deinit(&pipe);
    if (result != 0)
        error_set(error, "the tracking library cannot start in it: %s; %s", strerror((int)-result),
                  advice_for(result));
    return has_started;
}

// A process dies in stages: SIGKILL is pending, then its threads exit, and a moment later its address space
// goes.
static bool is_ending(const struct target *target)
{
    enum { PF_EXITING = 4, FLAGS_FIELD = 9 };
    pid_t thread = proc_live_thread(target->pid);
    AUTO_FREE char *status = proc_read(thread, "status", NULL);
    return !target_is_alive(target) || !status || proc_status_has_signal(status, "SigPnd", SIGKILL) ||
           proc_stat_number(thread, FLAGS_FIELD) & PF_EXITING || !proc_live_thread(target->pid);
}

// Leaves out what the program's seccomp filters forbid.
static void choose_settings(struct hooking *hooking, const char *handshake_address)
{
    struct session_settings *settings = &hooking->settings;
    unsigned forbidden = hooking->seccomp.forbidden;
    *settings = recording_settings(hooking->target, channel_loader_debug(&hooking->modules),
                                   &hooking->setup->options);
    if (!(forbidden & TO_ASK))
        snprintf(settings->handshake_address, sizeof settings->handshake_address, "%s", handshake_address);
    if (forbidden & TO_LEARN_LUA && settings->runtimes >> RUNTIME_LUA & 1) {
        settings->runtimes &= ~(1U << RUNTIME_LUA);
        if (modules_symbol(&hooking->modules, ROLE_APPLICATION, LUA_MARKER).address)
            error_set(hooking->warning,
                      "Lua is not recorded: the seccomp filter may kill for calls that a Lua state makes");
    }
    // The library in the next program would not know what a filter forbids. Attaching again checks that.
    bool is_unchecked = hooking->recording->is_forced && hooking->filter_count;
    bool is_confined = forbidden || is_unchecked;
    // Nor would the library in a child. A watch attaches to the children that do not ask.
    if (hooking->setup->options.is_watch && (is_confined || !*handshake_address))
        settings->follow_forks = false;
    settings->asks_only_for_hooks =
        hooking->recording->ends_at_exec || (is_confined && !settings->follow_forks);
    settings->omits_limit_calls = (forbidden & TO_SPARE_LIMITS) != 0;
    settings->omits_prctl = (forbidden & TO_NAME_THREADS) != 0;
    settings->wakes_reader &= !(forbidden & TO_WAKE_READER) && !is_unchecked;
}

bool hooking_attach(struct recording *recording, const struct setup *setup, const char *handshake_address,
                    const poll_list *others, struct error *warning, struct error *error)
{
    struct hooking *hooking = hooking_new(recording);
    hooking->setup = setup;
    hooking->others = others;
    hooking->warning = warning;
    recording->is_forced = setup->options.force;
    bool attached = examine_program(hooking, &setup->options, error) && clear_leftovers(hooking, error) &&
                    ensure_library(hooking, setup, error);
    if (attached) {
        choose_settings(hooking, handshake_address);
        recording->session_id = hooking->settings.id;
        recording->must_unhook = true;
        attached = threads_run(&hooking->modules, install, hooking, error);
    }
    if (!attached && is_ending(hooking->target))
        error_set(error, TARGET_ENDED_OR_EXECED);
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
    bool detached = !is_ours || threads_run(&hooking->modules, unhook, hooking, error);
    hooking_free(hooking);
    recording->must_unhook = false;
    return detached || is_ending(&recording->target);
}
