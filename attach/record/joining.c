#include "attach/record/joining.h"

#include "attach/inject/hook_sites.h"
#include "attach/inject/pool_sites.h"
#include "attach/process/limits.h"
#include "attach/process/program_check.h"
#include "share/elf/patch_plan.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define NAME_FORMAT "memattach-%016" PRIx64
#define SECRET_FORMAT ":%016" PRIx64

enum { MAX_CALLERS = 256 };

void joining_init(struct joining *joining)
{
    *joining = (struct joining){.name = random_id(), .secret = random_id()};
}

void joining_deinit(struct joining *joining)
{
    vector_for_each(listener, &joining->listeners)
        close(listener->fd);
    vector_for_each(caller, &joining->callers)
        close(*caller);
    vector_deinit(&joining->listeners);
    vector_deinit(&joining->callers);
}

static int socket_in(int network)
{
    AUTO_CLOSE int own = proc_open(getpid(), "ns/net", O_RDONLY);
    bool is_foreign = network >= 0 && !same_file(network, own);
    if (is_foreign && setns(network, CLONE_NEWNET) != 0)
        return -1;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (is_foreign)
        setns(own, CLONE_NEWNET);
    return fd;
}

// Our user id as a process in another user namespace sees it.
static unsigned long uid_seen_by(pid_t pid)
{
    enum { OVERFLOW_UID = 65534 };
    AUTO_CLOSE int own = proc_open(getpid(), "ns/user", O_PATH);
    AUTO_CLOSE int theirs = proc_open(pid, "ns/user", O_PATH);
    AUTO_FREE char *map = proc_read(pid, "uid_map", NULL);
    if (!map || theirs < 0 || same_file(own, theirs))
        return geteuid();
    for (char *at = map; strspn(at, " \n") < strlen(at);) {
        unsigned long inside = strtoul(at, &at, 10), outside = strtoul(at, &at, 10),
                      count = strtoul(at, &at, 10);
        if (geteuid() - outside < count)
            return inside + (geteuid() - outside);
    }
    return OVERFLOW_UID;
}

bool joining_listen_for(struct joining *joining, pid_t pid, char address[JOIN_ADDRESS_SIZE],
                        struct error *error)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    struct stat network_status = {0};
    AUTO_CLOSE int network = proc_open(pid, "ns/net", O_RDONLY);
    fstat(network, &network_status);
    snprintf(address, JOIN_ADDRESS_SIZE, "%lu:" NAME_FORMAT SECRET_FORMAT, uid_seen_by(pid), joining->name,
             joining->secret);
    vector_for_each(listener, &joining->listeners) {
        if (listener->network == network_status.st_ino)
            return true;
    }
    int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, NAME_FORMAT, joining->name);
    AUTO_CLOSE int fd = socket_in(network);
    if (fd < 0 ||
        bind(fd, (struct sockaddr *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + length) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        return fail(error, "no unix socket can be opened in its network namespace: %s; run as root",
                    strerror(errno));
    vector_push(&joining->listeners, (struct listener){take_fd(&fd), network_status.st_ino});
    return true;
}

static bool receive_exactly(int socket, void *bytes, size_t size)
{
    return TEMP_FAILURE_RETRY(recv(socket, bytes, size, 0)) == (ssize_t)size;
}

// One from each listener. False if there was none.
static bool accept_callers(struct joining *joining)
{
    const struct timeval patience = {2, 0};
    bool accepted = false;
    vector_for_each(listener, &joining->listeners) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            continue;
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        vector_push(&joining->callers, fd);
        accepted = true;
        if (joining->callers.count > MAX_CALLERS) {
            close(joining->callers.items[0]);
            vector_remove(&joining->callers, 0);
        }
    }
    return accepted;
}

static bool identify(const struct joining *joining, struct applicant *applicant)
{
    struct join_request *request = &applicant->request;
    struct ucred peer = {0};
    char secret[JOIN_ADDRESS_SIZE];
    getsockopt(applicant->socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    applicant->pid = peer.pid;
    request->address[sizeof request->address - 1] = request->path[sizeof request->path - 1] = '\0';
    snprintf(secret, sizeof secret, SECRET_FORMAT, joining->secret);
    return peer.pid && text_ends_with(request->address, secret);
}

static bool hear_callers(struct joining *joining, struct applicant *applicant)
{
    for (size_t i = 0; i < joining->callers.count;) {
        applicant->socket = joining->callers.items[i];
        ssize_t size = recv(applicant->socket, &applicant->request, sizeof applicant->request, MSG_DONTWAIT);
        if (size < 0 && errno == EAGAIN) {
            i++;
            continue;
        }
        vector_remove(&joining->callers, i);
        if (size == sizeof applicant->request && identify(joining, applicant))
            return true;
        close(applicant->socket);
    }
    return false;
}

bool joining_next_applicant(struct joining *joining, struct applicant *applicant)
{
    for (int round = 0; !hear_callers(joining, applicant); round++) {
        if (round == MAX_CALLERS || !accept_callers(joining))
            return false;
    }
    return true;
}

// A relative path is made absolute by name, so that no link can lead out of the program's root.
static int locate_next_program(const struct applicant *applicant, pid_t view, int root)
{
    const struct join_request *request = &applicant->request;
    AUTO_FREE char *base = request->directory == AT_FDCWD
                               ? must_asprintf("/proc/%d/cwd", view)
                               : must_asprintf("/proc/%d/fd/%d", view, request->directory);
    char folder[LIBRARY_PATH_SIZE] = "";
    if (!request->path[0])
        return open(base, O_PATH | O_CLOEXEC);
    if (request->path[0] != '/' && readlink(base, folder, sizeof folder - 1) < 0)
        return -1;
    AUTO_FREE char *path = must_asprintf("%s/%s", folder, request->path);
    return locate_in_root(root, path);
}

bool joining_answer_exec(const struct applicant *applicant, const struct options *options,
                         struct error *error)
{
    pid_t view = proc_live_thread(applicant->pid);
    AUTO_CLOSE int root = proc_open(view, "root", O_PATH);
    AUTO_CLOSE int program = locate_next_program(applicant, view, root);
    char allowed = (char)(program >= 0 ? program_check_start(view, program, root, error) &&
                                             limits_check_start(view, options->sample_interval != 0, error)
                                       : fail(error, "we cannot examine its file"));
    send_with_fds(applicant->socket, &allowed, sizeof allowed, NULL, 0);
    return allowed;
}

static const char gave_up[] =
    "we did not answer it in time, so it went on unrecorded; the machine may be overloaded";

bool joining_has_given_up(const struct applicant *applicant, struct error *error)
{
    int32_t result = 0;
    recv(applicant->socket, &result, sizeof result, MSG_PEEK | MSG_DONTWAIT);
    if (result == -EPROTO)
        error_set(error, "%s", gave_up);
    return result == -EPROTO;
}

// False, with the reason, unless the library reports success.
static bool await_result(const struct applicant *applicant, struct error *error)
{
    int32_t result = -ETIMEDOUT;
    receive_exactly(applicant->socket, &result, sizeof result);
    if (result == -EPROTO)
        return fail(error, "%s", gave_up);
    if (result == -ESTALE)
        return fail(error,
                    "its allocator's code is not as in its files; remove any breakpoint or uprobe from it");
    return result == 0 ||
           fail(error, "the tracking library failed in it: %s", strerror((int)-(int64_t)result));
}

void joining_answer_hooks(const struct applicant *applicant, const struct target *target,
                          const struct options *options, struct error *warning)
{
    AUTO_FREE struct patch_plan *plan = must_calloc(1, sizeof *plan);
    struct modules modules;
    struct hook_sites sites = {0};
    struct error error;
    modules_init(&modules, target);
    const struct module *module = modules_containing(&modules, applicant->request.subject);
    if (module && receive_exactly(applicant->socket, plan, sizeof *plan)) {
        plan_reset(plan, plan->page_count);
        hook_sites_add_module(&sites, &modules, module, options);
        bool planned = hook_sites_plan(&sites, &modules, applicant->request.hooks, plan, warning, &error);
        if (planned)
            send_with_fds(applicant->socket, plan, sizeof *plan, NULL, 0);
        if (!planned || !await_result(applicant, &error))
            error_set(warning, "blocks from %s are not recorded: %s", module->mapping->path, error.text);
    }
    hook_sites_deinit(&sites);
    modules_deinit(&modules);
}

static bool plan_for(const struct applicant *applicant, const struct target *target,
                     const struct options *options, bool is_first, struct patch_plan *plan,
                     struct session_settings *settings, struct error *warning, struct error *error)
{
    struct modules modules;
    struct hook_sites sites = {0};
    modules_init(&modules, target);
    settings->loader_debug = module_symbol(&modules, modules.loader, "_r_debug").address;
    bool planned =
        (modules.libc && settings->loader_debug) || fail(error, "its libc and loader cannot be read");
    if (planned && applicant->request.kind == JOIN_START) {
        hook_sites_init(&sites, &modules, options, true);
        // What the program starts in turn need not have its pools.
        planned = (!is_first || pools_check_sites(&options->pools, &sites, error)) &&
                  hook_sites_plan(&sites, &modules, applicant->request.hooks, plan, warning, error);
    }
    hook_sites_deinit(&sites);
    modules_deinit(&modules);
    return planned;
}

bool joining_admit(const struct applicant *applicant, struct recording *recording, const struct setup *setup,
                   struct error *warning, struct error *error)
{
    AUTO_FREE struct patch_plan *plan = must_calloc(1, sizeof *plan);
    AUTO_CLOSE int program_pipe = -1;
    struct channel channel;
    struct session_settings settings = channel_settings(&recording->target, &setup->options);
    if (!limits_check(&recording->target, setup->options.sample_interval != 0, error) ||
        !plan_for(applicant, &recording->target, &setup->options,
                  recording->is_started_by_us && recording->state == RECORDING_WAITING, plan, &settings,
                  warning, error) ||
        !channel_create(&channel, recording->control, &program_pipe, error))
        return false;
    settings.follow_exec = true;
    memcpy(settings.join_address, applicant->request.address, sizeof settings.join_address);
    snprintf(settings.library_path, sizeof settings.library_path, "%s", setup->helpers.preload);
    recording->interface = applicant->request.interface;
    recording->session_id = settings.id;
    recording->must_unhook = !setup->options.command;

    // A send that fails shows as a result that does not come.
    int fds[] = {channel.memory, program_pipe};
    if (applicant->request.kind == JOIN_START)
        send_with_fds(applicant->socket, plan, sizeof *plan, NULL, 0);
    send_with_fds(applicant->socket, &settings, sizeof settings, fds, LENGTH(fds));
    if (await_result(applicant, error))
        return recording_send_image(recording, &channel, &settings, error);
    channel_deinit(&channel);
    return false;
}
