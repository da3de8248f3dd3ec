#include "reader/symbols/worker.h"

#include "reader/symbols/module_files.h"
#include "reader/symbols/perf_map.h"
#include "reader/trace/writer/records.h"
#include "share/linux/proc.h"
#include "share/protocol/control.h"
#include "share/util/files.h"
#include "share/util/string_pool.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

struct client {
    int socket;
    pid_t reader;
    VECTOR(struct module_file *) modules; // by id
    struct id_map noted_modules; // those whose problem the trace has
    struct perf_map perf_map;
};

static struct client client_on(int socket)
{
    struct ucred peer = {0};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return (struct client){socket, peer.pid};
}

static void client_deinit(struct client *client)
{
    close_fd_at(&client->socket);
    vector_for_each(file, &client->modules)
        module_file_close(*file);
    vector_deinit(&client->modules);
    id_map_deinit(&client->noted_modules);
    perf_map_deinit(&client->perf_map);
}

struct answer {
    struct string_pool strings;
    struct table_writer table;
    uint64_t frame;
};

static void add_location(void *context, const char *function, const char *file, uint64_t line)
{
    enum { LONGEST_NAME = 16384 };
    struct answer *answer = context;
    uint64_t values[] = {
        [SYMBOL_FRAME] = table_delta(&answer->table, SYMBOL_FRAME, answer->frame),
        [SYMBOL_FUNCTION] = string_pool_add(&answer->strings, function, LONGEST_NAME),
        [SYMBOL_FILE] = string_pool_add(&answer->strings, file, LONGEST_NAME),
        [SYMBOL_LINE] = line,
    };
    table_add_row(&answer->table, values, LENGTH(values));
}

static void add_generated(void *answer, uint64_t frame, const char *name)
{
    ((struct answer *)answer)->frame = frame;
    add_location(answer, name, "", 0);
}

// `perf_map` is NULL except for generated code.
static void put_symbols(buffer *out, struct resolver *resolver, struct perf_map *perf_map,
                        const struct frame_reference *frames, size_t count)
{
    struct answer answer = {0};

    string_pool_init(&answer.strings);
    if (perf_map)
        perf_map_name(perf_map, frames, count, add_generated, &answer);
    for (size_t i = 0; resolver && i < count; i++) {
        answer.frame = frames[i].frame;
        resolver_locate(resolver, frames[i].offset, add_location, &answer);
    }
    if (answer.table.row_count)
        put_texts_record(out, RECORD_SYMBOLS, (const char *const *)answer.strings.strings.items + 1,
                         answer.strings.strings.count - 1, &answer.table);
    string_pool_deinit(&answer.strings);
}

// Opens the module's file. Returns its resolver if the request has frames, or else NULL.
static struct resolver *prepare_module(struct client *client, const struct symbol_request *request)
{
    const struct module_reference *reference = &request->module;
    if (reference->id == MODULE_NONE) {
        AUTO_CLOSE int root = proc_locate_fd(client->reader, reference->root_fd);
        AUTO_CLOSE int file = reopen_regular(locate_in_root(root, reference->path));
        if (request->frame_count || client->perf_map.unnamed.count)
            perf_map_update(&client->perf_map, file);
        return NULL;
    }
    while (client->modules.count <= reference->id)
        vector_push(&client->modules, NULL);
    struct module_file **file = &client->modules.items[reference->id];
    if (!*file)
        *file = module_file_open(reference, client->reader);
    return request->frame_count ? module_file_resolver(*file) : NULL;
}

static void put_problem(buffer *out, struct client *client, struct resolver *resolver,
                        const struct module_reference *module)
{
    const char *problem = resolver ? resolver_problem(resolver) : NULL;
    if (problem && id_map_add(&client->noted_modules, module->id)) {
        AUTO_FREE char *note = unread_debug_data_note(module->path, problem);
        put_annotation_record(out, RECORD_NOTE, 0, note);
    }
}

static bool serve_request(struct client *client)
{
    static struct symbol_request request;
    static struct frame_reference frames[SYMBOL_REQUEST_MAX_FRAMES];
    int socket = client->socket;
    if (!read_fully(socket, &request, sizeof request) || request.frame_count > LENGTH(frames) ||
        !read_fully(socket, frames, request.frame_count * sizeof *frames))
        return false;
    AUTO_FREE buffer records = {0};
    alarm(SYMBOL_WORKER_TIMEOUT_S);
    struct resolver *resolver = prepare_module(client, &request);
    put_symbols(&records, resolver, request.module.id == MODULE_NONE ? &client->perf_map : NULL, frames,
                request.frame_count);
    put_problem(&records, client, resolver, &request.module);
    alarm(0);
    uint64_t size = records.count;
    return write_fully(socket, &size, sizeof size) && write_fully(socket, records.items, size);
}

// A file that is crafted to exhaust memory or to hang may kill this process, but must not harm the machine.
static void become_worker(void)
{
    sigset_t timeout;
    sigemptyset(&timeout);
    sigaddset(&timeout, SIGALRM);
    signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &timeout, NULL);
    prctl(PR_SET_NAME, "memattach-names");
    // If a cgroup that it shares with the program runs out of memory, the worker should be killed first.
    proc_offer_to_oom_killer(getpid());
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifndef __SANITIZE_ADDRESS__
    rlim_t quarter = (rlim_t)sysconf(_SC_PHYS_PAGES) / 4 * (rlim_t)getpagesize();
    setrlimit(RLIMIT_DATA, &(struct rlimit){quarter, quarter});
#endif
}

typedef VECTOR(struct client) client_list;

// Returns false once no further client can connect.
static bool accept_client(int worker_socket, client_list *clients)
{
    // A reader that stops in the middle of a message must not hold up the others.
    const struct timeval timeout = {2, 0};
    struct control_message message;
    int fds[IMAGE_FD_COUNT];
    if (!control_receive(worker_socket, &message, fds))
        return false;
    if (fds[0] >= 0) {
        setsockopt(fds[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
        setsockopt(fds[0], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        vector_push(clients, client_on(fds[0]));
    }
    return true;
}

int symbol_worker_main(int client_socket, int worker_socket)
{
    AUTO_FREE client_list clients = {0};
    AUTO_FREE VECTOR(struct pollfd) watched = {0};
    if (client_socket >= 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        vector_push(&clients, client_on(client_socket));
    }
    become_worker();
    allow_many_descriptors();
    while (worker_socket >= 0 || clients.count) {
        watched.count = 0;
        vector_for_each(client, &clients)
            vector_push(&watched, (struct pollfd){client->socket, POLLIN});
        vector_push(&watched, (struct pollfd){worker_socket, POLLIN});
        poll(watched.items, watched.count, -1);
        for (size_t i = clients.count; i-- > 0;) {
            if (watched.items[i].revents && !serve_request(&clients.items[i])) {
                client_deinit(&clients.items[i]);
                vector_remove(&clients, i);
            }
        }
        if (vector_last(&watched)->revents && !accept_client(worker_socket, &clients))
            close_fd_at(&worker_socket);
    }
    return 0;
}
