#include "reader/symbols/client.h"

#include "reader/symbols/resolver.h"
#include "reader/trace/writer/records.h"
#include "share/protocol/control.h"
#include "share/util/files.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { MAX_ANSWER_SIZE = 256 << 20 };

// The shared worker is tried only once, because whatever made it fail might do so again.
static bool connect_to_shared_worker(struct symbol_client *client, int socket)
{
    AUTO_CLOSE int worker_socket = take_fd(&client->worker_socket);
    return send_with_fds(worker_socket, &(struct control_message){CONTROL_SYMBOL_SOCKET},
                         sizeof(struct control_message), &socket, 1);
}

static bool start_own_worker(struct symbol_client *client, int socket)
{
    char *arguments[] = {"memattach-reader", "symbols", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (posix_spawn(&client->own_worker, "/proc/self/exe", &actions, NULL, arguments, environ) != 0)
        client->own_worker = 0;
    posix_spawn_file_actions_destroy(&actions);
    return client->own_worker != 0;
}

static void find_worker(struct symbol_client *client)
{
    const struct timeval timeout = {SYMBOL_WORKER_TIMEOUT_S, 0};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (connect_to_shared_worker(client, ends[1]) || start_own_worker(client, ends[1]))
        client->socket = take_fd(&ends[0]);
    close_fd_at(&ends[0]);
    close_fd_at(&ends[1]);
}

static void leave_worker(struct symbol_client *client)
{
    close_fd_at(&client->socket);
    if (!client->own_worker)
        return;
    kill(client->own_worker, SIGKILL);
    waitpid(client->own_worker, NULL, 0);
    client->own_worker = 0;
}

static bool ask_worker(struct symbol_client *client, const buffer *request, buffer *records)
{
    uint64_t size;
    // If the worker died between two requests, for example by the OOM killer, this module is not to blame.
    if (poll(&(struct pollfd){client->socket, POLLIN}, 1, 0) == 1)
        leave_worker(client);
    if (client->socket < 0)
        find_worker(client);
    if (!write_fully(client->socket, request->items, request->count) ||
        !read_fully(client->socket, &size, sizeof size) || size > MAX_ANSWER_SIZE)
        return false;
    vector_reserve(records, records->count + size);
    if (!read_fully(client->socket, records->items + records->count, size))
        return false;
    records->count += size;
    return true;
}

// A file makes the worker crash or time out. SIGKILL comes from outside.
static bool own_worker_was_killed(const struct symbol_client *client)
{
    struct pollfd hangup = {client->socket};
    siginfo_t end = {0};
    return poll(&hangup, 1, 0) == 1 &&
           waitid(P_PID, (id_t)client->own_worker, &end, WEXITED | WNOWAIT) == 0 &&
           end.si_code == CLD_KILLED && end.si_status == SIGKILL;
}

static void serve_request(void *context, const struct job *job)
{
    struct symbol_client *client = context;
    bool only_opens = job->bytes.count == sizeof(struct symbol_request);
    if (id_map_find(&client->failed_modules, job->number) != ID_NONE ||
        (only_opens && client->requests.is_closing && job->number != MODULE_NONE))
        return;
    buffer records = {0};
    bool answered = ask_worker(client, &job->bytes, &records);
    // Another program's file may have killed the shared worker, so try again with a worker of our own.
    if (!answered && (!client->own_worker || own_worker_was_killed(client))) {
        leave_worker(client);
        answered = ask_worker(client, &job->bytes, &records);
    }
    if (!answered) {
        leave_worker(client);
        id_map_add(&client->failed_modules, job->number);
        const struct symbol_request *request = (const struct symbol_request *)job->bytes.items;
        AUTO_FREE char *note = unread_debug_data_note(
            request->module.path, "the process that read it crashed, ran out of memory or took too long");
        put_annotation_record(&records, RECORD_NOTE, 0, note);
    }
    file_writer_submit(client->writer, &records);
}

// A request without frames opens the module's file. It comes before any lookup, because the file may soon be
// deleted.
static void queue_request(struct symbol_client *client, const struct module_reference *module,
                          const struct frame_reference *frames, size_t count)
{
    buffer request = {0};
    if (!client->requests.is_running)
        return;
    put_bytes(&request, &(struct symbol_request){*module, count}, sizeof(struct symbol_request));
    put_bytes(&request, frames, count * sizeof *frames);
    work_queue_add(&client->requests, &request, module->id, count == 0);
}

void symbol_client_init(struct symbol_client *client, struct file_writer *writer, int worker_socket)
{
    *client =
        (struct symbol_client){writer, {serve_request, client}, .worker_socket = worker_socket, .socket = -1};
    work_queue_start(&client->requests);
}

void symbol_client_finish(struct symbol_client *client)
{
    // A JIT may have written its names only since their frames were looked up.
    if (client->has_generated_frames)
        queue_request(client, &client->modules.items[MODULE_NONE].reference, NULL, 0);
    work_queue_finish(&client->requests);
    leave_worker(client);
}

void symbol_client_start_image(struct symbol_client *client, pid_t pid, int root, int program)
{
    // Modules of earlier images may still need their descriptors. The limit keeps a program that execs
    // endlessly from using them all up.
    enum { KEPT_FDS = 128 };
    client->image = (struct module_reference){.pid = pid, .root_fd = root, .program_fd = program};
    vector_push(&client->image_fds, root);
    vector_push(&client->image_fds, program);
    for (size_t i = 0; i + KEPT_FDS < client->image_fds.count; i++)
        close_fd_at(&client->image_fds.items[i]);
}

void symbol_client_add_module(void *context, const struct placed_module *module, const char *path,
                              const struct build_id *build_id)
{
    struct symbol_client *client = context;
    const struct module_reference *image = &client->image;
    if (module->is_ours)
        return;
    while (client->modules.count <= module->id)
        vector_push(&client->modules, (struct client_module){0});
    struct module_reference *reference = &client->modules.items[module->id].reference;
    *reference = (struct module_reference){module->id,     image->pid,
                                           image->root_fd, module->is_program ? image->program_fd : -1,
                                           module->header, *build_id};
    snprintf(reference->path, sizeof reference->path, "%s", path);
    queue_request(client, reference, NULL, 0);
}

void symbol_client_add_frame(void *context, uint32_t frame, uint32_t module, uint64_t offset)
{
    struct symbol_client *client = context;
    client->has_generated_frames |= module == MODULE_NONE && client->modules.count;
    if (module < client->modules.count && client->modules.items[module].reference.pid)
        vector_push(&client->modules.items[module].frames, (struct frame_reference){frame, offset});
}

void symbol_client_release_frames(struct symbol_client *client)
{
    vector_for_each(module, &client->modules) {
        for (size_t sent = 0; sent < module->frames.count; sent += SYMBOL_REQUEST_MAX_FRAMES)
            queue_request(client, &module->reference, module->frames.items + sent,
                          MINIMUM(module->frames.count - sent, SYMBOL_REQUEST_MAX_FRAMES));
        vector_deinit(&module->frames);
    }
}
