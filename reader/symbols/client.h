// Gets frames their symbols and into the trace, on a thread of its own that never holds up the pipe.
// The files come from the program, so libdw reads them in a separate process: if one makes it crash
// or hang, that module goes without names, and nothing else is lost.
#pragma once

#include "reader/symbols/request.h"
#include "reader/trace/writer/file_writer.h"

struct client_module {
    struct module_reference reference;
    VECTOR(struct frame_reference) frames;
    size_t released, sent; // how many of `frames`
    bool opened, failed;
};

struct symbol_client {
    struct file_writer *writer;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    VECTOR(struct client_module *) modules; // by id; NULL where one needs no symbols
    bool has_thread, closing;
    struct module_reference image; // what the current image's modules share
    VECTOR(int) image_fds;

    // The thread's own.
    pid_t own_worker; // 0 while it uses the shared one
    int lobby, socket;
};

// Takes over `lobby`, the way to the worker that memattach's readers share. Where there is none, or it
// fails, the client starts its own.
void symbol_client_init(struct symbol_client *client, struct file_writer *writer, int lobby);
// Waits until every released frame has been looked up.
void symbol_client_deinit(struct symbol_client *client);

// Takes over both descriptors.
void symbol_client_start_image(struct symbol_client *client, pid_t pid, int root, int program);
// For MODULE_NONE, `path` is the perf map, and may be given anew for each image.
void symbol_client_add_module(struct symbol_client *client, uint32_t id, uint64_t header, bool is_program,
                              const char *path, const struct build_id *build_id);
void symbol_client_add_frame(struct symbol_client *client, uint32_t module, uint32_t frame, uint64_t offset);

// Lets the frames added so far be looked up.
void symbol_client_release_frames(struct symbol_client *client);
