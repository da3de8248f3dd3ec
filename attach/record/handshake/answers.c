#include "attach/record/handshake/answers.h"

#include "attach/inject/hook_sites.h"
#include "attach/inject/pool_sites.h"
#include "attach/process/limits.h"
#include "attach/process/program_check.h"
#include "share/elf/patch_plan.h"
#include "share/util/files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

static bool receive_exactly(int socket, void *bytes, size_t size)
{
    return TEMP_FAILURE_RETRY(recv(socket, bytes, size, 0)) == (ssize_t)size;
}

enum handshake_result handshake_take_result(const struct peer *peer, struct error *error)
{
    int32_t result = 0;
    ssize_t size;
    // If the peer closed with messages unread, ECONNRESET comes before the result that it had sent.
    do
        size = recv(peer->socket, &result, sizeof result, MSG_DONTWAIT);
    while (size < 0 && errno == ECONNRESET);
    if (size < 0 && errno == EAGAIN)
        return RESULT_NONE_YET;
    if (size != sizeof result) {
        error_set(error, "the tracking library in it has hung up");
        return RESULT_HUNG_UP;
    }
    if (result == -EPROTO)
        error_set(error,
                  "we did not answer it in time, so it went on unrecorded; the machine may be overloaded");
    else if (result == -ESTALE)
        error_set(error,
                  "its allocator's code is not as in its files; remove any breakpoint or uprobe from it");
    else if (result == -ENOENT && peer->request.kind == REQUEST_EXEC)
        error_set(error, "it can read neither the installed tracking library nor /proc");
    else if (result)
        error_set(error, "the tracking library failed in it: %s", strerror((int)-(int64_t)result));
    return result == -EPROTO ? RESULT_GIVEN_UP : result ? RESULT_FAILURE : RESULT_SUCCESS;
}

static bool await_success(const struct peer *peer, struct error *error)
{
    enum { TIMEOUT_MS = 2000 };
    poll(&(struct pollfd){peer->socket, POLLIN}, 1, TIMEOUT_MS);
    error_set(error, "the tracking library in it does not answer");
    return handshake_take_result(peer, error) == RESULT_SUCCESS;
}

bool handshake_answer_exec(const struct peer *peer, const struct setup *setup, struct error *error)
{
    char library[LIBRARY_PATH_SIZE] = "";
    pid_t view = proc_live_thread(peer->pid);
    AUTO_CLOSE int root = proc_open(view, "root", O_PATH);
    AUTO_CLOSE int program = proc_locate_fd(view, (int)peer->request.subject);
    if (program < 0)
        return fail(error, "we cannot examine its file");
    if (!program_check_exec(view, program, root, error) ||
        !limits_check_start(view, setup->options.sample_interval != 0, error))
        return false;
    int copy = helpers_library_copy(&setup->helpers);
    snprintf(library, sizeof library, "%s", helpers_library_in(&setup->helpers, root));
    send_with_fds(peer->socket, library, sizeof library, &copy, copy >= 0);
    return true;
}

// The request names the thread by its id in the process's own pid namespace.
static pid_t find_thread(const struct peer *peer)
{
    AUTO_FREE thread_list threads = {0};
    proc_list_threads(peer->pid, &threads);
    vector_for_each(tid, &threads) {
        AUTO_FREE char *status = proc_read_thread(*tid, "status");
        if (proc_status_number(status, "NSpid") == (long)peer->request.subject)
            return *tid;
    }
    return peer->pid;
}

// If we cannot listen there, the old address stays, since the thread may come back.
void handshake_answer_move(const struct peer *peer, struct listener *listener)
{
    char address[HANDSHAKE_ADDRESS_SIZE] = "";
    struct error ignored;
    if (listener_open_for(listener, find_thread(peer), peer->origin, address, &ignored))
        send_with_fds(peer->socket, address, sizeof address, NULL, 0);
}

void handshake_answer_hooks(const struct peer *peer, const struct target *target,
                            const struct options *options, struct error *warning)
{
    AUTO_FREE struct patch_plan *plan = must_calloc(1, sizeof *plan);
    AUTO_MODULES struct modules modules;
    struct hook_sites sites = {0};
    struct error error;
    modules_init(&modules, target);
    const struct module *module = modules_containing(&modules, peer->request.subject);
    if (module && receive_exactly(peer->socket, plan, sizeof *plan)) {
        plan_reset(plan, plan->page_count);
        hook_sites_add_module(&sites, &modules, module, options);
        bool planned = hook_sites_plan(&sites, &modules, peer->request.hooks, plan, warning, &error);
        if (planned)
            send_with_fds(peer->socket, plan, sizeof *plan, NULL, 0);
        if (!planned || !await_success(peer, &error))
            error_set(warning, "blocks from %s are not recorded: %s", module->mapping->path, error.text);
    }
    vector_deinit(&sites.list);
}

static bool plan_hooks(const struct peer *peer, struct modules *modules, const struct options *options,
                       bool is_first, struct patch_plan *plan, struct error *warning, struct error *error)
{
    struct hook_sites sites = {0};
    hook_sites_find(&sites, modules, options);
    // Only the first program must have the pools' functions. Those that it starts need not.
    bool planned = (!is_first || pools_check_sites(&options->pools, &sites, error)) &&
                   hook_sites_plan(&sites, modules, peer->request.hooks, plan, warning, error);
    vector_deinit(&sites.list);
    return planned;
}

// Sends the settings, the shared memory and the pipe. If that fails, the peer has gone, and the result says
// so.
static bool offer_channel(const struct peer *peer, struct listener *listener, struct recording *recording,
                          const struct options *options, uint64_t loader_debug, const struct patch_plan *plan,
                          struct offer *offer, struct error *error)
{
    AUTO_CLOSE int program_pipe = -1;
    struct session_settings settings = recording_settings(&recording->target, loader_debug, options);
    recording->is_forked = peer->request.kind == REQUEST_FORK;
    if (!listener_open_for(listener, peer->pid, recording->number, settings.handshake_address, error) ||
        !(recording->is_forked ? channel_create_unnamed(&offer->channel, &program_pipe, error)
                               : channel_create(&offer->channel, recording->control, &program_pipe, error)))
        return false;
    settings.came_by_handshake = true;
    recording->interface = peer->request.interface;
    recording->session_id = settings.id;
    recording->must_unhook = !options->command;
    recording_prepare_image(recording, &offer->image, &offer->channel, &settings);
    // Only a reader that is running sees page faults.
    bool goes_on = recording->is_forked && !(settings.track & TRACK_FAULTS) &&
                   image_prepare_late_start(&offer->image, offer->channel.memory);

    int fds[] = {offer->channel.memory, program_pipe};
    if (plan)
        send_with_fds(peer->socket, plan, sizeof *plan, NULL, 0);
    send_with_fds(peer->socket, &settings, sizeof settings, fds, LENGTH(fds));
    if (goes_on)
        listener_send_turn(listener, peer, true);
    return true;
}

bool handshake_offer_session(const struct peer *peer, struct listener *listener, struct recording *recording,
                             const struct setup *setup, struct offer *offer, struct error *error)
{
    const struct options *options = &setup->options;
    if (!limits_check(&recording->target, options->sample_interval != 0, error))
        return false;
    // A forked child has its parent's hooks.
    if (peer->request.kind == REQUEST_FORK)
        return offer_channel(peer, listener, recording, options, peer->request.subject, NULL, offer, error);
    AUTO_FREE struct patch_plan *plan = must_calloc(1, sizeof *plan);
    AUTO_MODULES struct modules modules;
    bool is_first = recording->is_started_by_us && recording->state == RECORDING_WAITING;
    modules_init(&modules, &recording->target);
    uint64_t loader_debug = channel_loader_debug(&modules);
    if (!modules.libc || !loader_debug)
        return fail(error, "its libc and loader cannot be read");
    return plan_hooks(peer, &modules, options, is_first, plan, &offer->warning, error) &&
           offer_channel(peer, listener, recording, options, loader_debug, plan, offer, error);
}
