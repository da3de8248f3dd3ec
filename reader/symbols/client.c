#include "reader/symbols/client.h"

#include "share/protocol/control.h"
#include "share/util/files.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { MAX_ANSWER_SIZE = 256 << 20 };

// Tried only once: whatever made it fail might again.
static bool join_shared_worker(struct symbol_client *client, int socket)
{
    AUTO_CLOSE int lobby = take_fd(&client->lobby);
    return send_with_fds(lobby, &(struct control_message){CONTROL_SYMBOL_SOCKET},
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
    const struct timeval patience = {SYMBOL_WORKER_PATIENCE_S, 0};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (join_shared_worker(client, ends[1]) || start_own_worker(client, ends[1]))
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

static bool ask_worker(struct symbol_client *client, const struct symbol_request *request,
                       const struct frame_reference *frames, buffer *records)
{
    uint64_t size;
    // One that died between two requests, as by the OOM killer, says nothing against this module.
    if (poll(&(struct pollfd){client->socket, POLLIN}, 1, 0) == 1)
        leave_worker(client);
    if (client->socket < 0)
        find_worker(client);
    if (!write_fully(client->socket, request, sizeof *request) ||
        !write_fully(client->socket, frames, request->frame_count * sizeof *frames) ||
        !read_fully(client->socket, &size, sizeof size) || size > MAX_ANSWER_SIZE)
        return false;
    vector_reserve(records, records->count + size);
    if (!read_fully(client->socket, records->items + records->count, size))
        return false;
    records->count += size;
    return true;
}

// Opening comes first, since a file may soon be deleted.
static struct client_module *next_task(const struct symbol_client *client)
{
    struct client_module *with_frames = NULL;
    vector_for_each(entry, &client->modules) {
        struct client_module *module = *entry;
        if (module && !module->opened && !client->closing)
            return module;
        if (module && !module->failed && module->sent < module->released && !with_frames)
            with_frames = module;
    }
    return with_frames;
}

static void *serve_modules(void *argument)
{
    struct symbol_client *client = argument;
    AUTO_FREE struct frame_reference *frames = must_calloc(SYMBOL_REQUEST_MAX_FRAMES, sizeof *frames);
    find_worker(client);
    pthread_mutex_lock(&client->lock);
    for (struct client_module *module; (module = next_task(client)) || !client->closing;) {
        if (!module) {
            pthread_cond_wait(&client->wake, &client->lock);
            continue;
        }
        struct symbol_request request = {module->reference,
                                         MINIMUM(module->released - module->sent, SYMBOL_REQUEST_MAX_FRAMES)};
        if (request.frame_count)
            memcpy(frames, module->frames.items + module->sent, request.frame_count * sizeof *frames);
        module->sent += request.frame_count;
        module->opened = true;
        pthread_mutex_unlock(&client->lock);

        buffer records = {0};
        bool answered = ask_worker(client, &request, frames, &records);
        // The shared one may have died of another program's file.
        if (!answered && !client->own_worker) {
            leave_worker(client);
            answered = ask_worker(client, &request, frames, &records);
        }
        if (!answered)
            leave_worker(client);
        file_writer_submit(client->writer, &records);
        pthread_mutex_lock(&client->lock);
        module->failed = !answered;
    }
    pthread_mutex_unlock(&client->lock);
    leave_worker(client);
    return NULL;
}

void symbol_client_init(struct symbol_client *client, struct file_writer *writer, int lobby)
{
    *client = (struct symbol_client){writer, .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .wake = PTHREAD_COND_INITIALIZER, .lobby = lobby, .socket = -1};
    client->has_thread = pthread_create(&client->thread, NULL, serve_modules, client) == 0;
}

static void unlock_and_wake(struct symbol_client *client)
{
    pthread_cond_signal(&client->wake);
    pthread_mutex_unlock(&client->lock);
}

void symbol_client_deinit(struct symbol_client *client)
{
    pthread_mutex_lock(&client->lock);
    client->closing = true;
    unlock_and_wake(client);
    if (client->has_thread)
        pthread_join(client->thread, NULL);
    vector_for_each(module, &client->modules) {
        if (*module)
            vector_deinit(&(*module)->frames);
        free(*module);
    }
    vector_for_each(fd, &client->image_fds)
        close_fd_at(fd);
    vector_deinit(&client->modules);
    vector_deinit(&client->image_fds);
}

void symbol_client_start_image(struct symbol_client *client, pid_t pid, int root, int program)
{
    // Kept for the modules still waiting their turn; a program that execs for ever must not use them up.
    enum { KEPT_FDS = 128 };
    client->image = (struct module_reference){.pid = pid, .root_fd = root, .program_fd = program};
    vector_push(&client->image_fds, root);
    vector_push(&client->image_fds, program);
    for (size_t i = 0; i + KEPT_FDS < client->image_fds.count; i++)
        close_fd_at(&client->image_fds.items[i]);
}

void symbol_client_add_module(struct symbol_client *client, uint32_t id, uint64_t header, bool is_program,
                              const char *path, const struct build_id *build_id)
{
    const struct module_reference *image = &client->image;
    pthread_mutex_lock(&client->lock);
    while (client->modules.count <= id)
        vector_push(&client->modules, NULL);
    if (!client->modules.items[id])
        client->modules.items[id] = must_calloc(1, sizeof(struct client_module));
    struct module_reference *reference = &client->modules.items[id]->reference;
    *reference = (struct module_reference){
        id, image->pid, image->root_fd, is_program ? image->program_fd : -1, header, *build_id};
    snprintf(reference->path, sizeof reference->path, "%s", path);
    unlock_and_wake(client);
}

void symbol_client_add_frame(struct symbol_client *client, uint32_t module, uint32_t frame, uint64_t offset)
{
    pthread_mutex_lock(&client->lock);
    if (module < client->modules.count && client->modules.items[module])
        vector_push(&client->modules.items[module]->frames, (struct frame_reference){frame, offset});
    pthread_mutex_unlock(&client->lock);
}

void symbol_client_release_frames(struct symbol_client *client)
{
    pthread_mutex_lock(&client->lock);
    vector_for_each(module, &client->modules) {
        if (*module)
            (*module)->released = (*module)->frames.count;
    }
    unlock_and_wake(client);
}
