#include "reader/symbols/worker.h"

#include "reader/symbols/module_files.h"
#include "reader/symbols/perf_map.h"
#include "reader/trace/buffer.h"
#include "share/protocol/control.h"
#include "share/util/files.h"
#include "share/util/proc.h"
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

// `resolver` is NULL for generated code.
static void put_symbols(buffer *out, struct resolver *resolver, const struct perf_map *perf_map,
                        const struct frame_reference *frames, size_t count)
{
    struct answer answer = {0};
    buffer payload = {0};
    string_pool_init(&answer.strings);
    for (size_t i = 0; i < count; i++) {
        answer.frame = frames[i].frame;
        const char *name = resolver ? NULL : perf_map_find(perf_map, frames[i].offset);
        if (resolver)
            resolver_locate(resolver, frames[i].offset, add_location, &answer);
        else if (name)
            add_location(&answer, name, "", 0);
    }
    if (answer.table.row_count) {
        put_varint(&payload, answer.strings.strings.count - 1);
        for (uint32_t id = 1; id < answer.strings.strings.count; id++)
            put_text(&payload, string_pool_get(&answer.strings, id));
        put_table(&payload, &answer.table);
        put_record(out, RECORD_SYMBOLS, &payload);
    }
    vector_deinit(&payload);
    table_writer_deinit(&answer.table);
    string_pool_deinit(&answer.strings);
}

// The module's resolver, if the request has frames.
static struct resolver *prepare_module(struct client *client, const struct symbol_request *request)
{
    const struct module_reference *reference = &request->module;
    if (reference->id == MODULE_NONE) {
        AUTO_CLOSE int root = proc_locate_fd(client->reader, reference->root_fd);
        AUTO_CLOSE int file = reopen_regular(locate_in_root(root, reference->path));
        if (request->frame_count)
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

static bool serve_request(struct client *client)
{
    static struct symbol_request request;
    static struct frame_reference frames[SYMBOL_REQUEST_MAX_FRAMES];
    int socket = client->socket;
    if (!read_fully(socket, &request, sizeof request) || request.frame_count > LENGTH(frames) ||
        !read_fully(socket, frames, request.frame_count * sizeof *frames))
        return false;
    buffer records = {0};
    alarm(SYMBOL_WORKER_PATIENCE_S);
    put_symbols(&records, prepare_module(client, &request), &client->perf_map, frames, request.frame_count);
    alarm(0);
    uint64_t size = records.count;
    bool sent = write_fully(socket, &size, sizeof size) && write_fully(socket, records.items, size);
    vector_deinit(&records);
    return sent;
}

// A file made to blow up or to hang must cost this process its life, and the machine nothing.
static void become_worker(void)
{
    sigset_t timeout;
    sigemptyset(&timeout);
    sigaddset(&timeout, SIGALRM);
    signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &timeout, NULL);
    prctl(PR_SET_NAME, "memattach-names");
    // The kernel's first choice too, where a cgroup that we share with the program runs out.
    proc_offer_to_oom_killer(getpid());
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifndef __SANITIZE_ADDRESS__
    rlim_t quarter = (rlim_t)sysconf(_SC_PHYS_PAGES) / 4 * MACHINE_PAGE_SIZE;
    setrlimit(RLIMIT_DATA, &(struct rlimit){quarter, quarter});
#endif
}

int symbol_worker_serve_one(int socket)
{
    static struct client client;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    become_worker();
    client = client_on(socket);
    while (serve_request(&client))
        continue;
    return 0;
}

typedef VECTOR(struct client) client_list;

// False once nobody can come any more.
static bool let_in(int lobby, client_list *clients)
{
    // A reader that stops in the middle of a message must not hold up the others.
    const struct timeval patience = {2, 0};
    struct control_message message;
    int fds[IMAGE_FD_COUNT];
    if (!control_receive(lobby, &message, fds))
        return false;
    if (fds[0] >= 0) {
        setsockopt(fds[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        setsockopt(fds[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        vector_push(clients, client_on(fds[0]));
    }
    return true;
}

int symbol_worker_serve_all(int lobby)
{
    client_list clients = {0};
    VECTOR(struct pollfd) watched = {0};
    become_worker();
    allow_many_descriptors();
    while (lobby >= 0 || clients.count) {
        watched.count = 0;
        vector_for_each(client, &clients)
            vector_push(&watched, (struct pollfd){client->socket, POLLIN});
        vector_push(&watched, (struct pollfd){lobby, POLLIN});
        poll(watched.items, watched.count, -1);
        for (size_t i = clients.count; i-- > 0;) {
            if (watched.items[i].revents && !serve_request(&clients.items[i])) {
                client_deinit(&clients.items[i]);
                vector_remove(&clients, i);
            }
        }
        if (vector_last(&watched)->revents && !let_in(lobby, &clients))
            close_fd_at(&lobby);
    }
    vector_deinit(&watched);
    vector_deinit(&clients);
    return 0;
}
