// Looks up the symbols of frames and adds them to the trace, on a thread that never holds up the pipe. The
// files come from the program, so libdw reads them in a separate worker process. If a file makes the worker
// crash or hang, only that module goes without names.
#pragma once

#include "reader/symbols/request.h"
#include "reader/trace/writer/file_writer.h"
#include "reader/trace/writer/intern_tables.h"

struct client_module {
    struct module_reference reference;
    VECTOR(struct frame_reference) frames; // those that have not been released yet
};

// The structure points into itself, so it must not be moved.
struct symbol_client {
    struct file_writer *writer;
    struct work_queue
        requests; // each job is a request with its frames, and has the module's id as its number
    VECTOR(struct client_module) modules; // by id; zeroed for a module that needs no symbols
    struct module_reference image; // the fields that all modules of the current image share
    VECTOR(int) image_fds;
    bool has_generated_frames;

    // Only the queue's thread uses the rest.
    struct id_map failed_modules;
    pid_t own_worker; // 0 while the shared worker is in use
    int worker_socket, socket;
};

// Takes ownership of `worker_socket`, which leads to the worker that memattach's readers share. If there is
// no such worker, or it fails, the client starts its own.
void symbol_client_init(struct symbol_client *client, struct file_writer *writer, int worker_socket);
// Waits until every released frame has been looked up. The memory is left to the end of the process.
void symbol_client_finish(struct symbol_client *client);

// Takes ownership of both descriptors.
void symbol_client_start_image(struct symbol_client *client, pid_t pid, int root, int program);

// These two serve as a struct intern_tables_listener, whose context is the client. For MODULE_NONE, `path` is
// the perf map, and may be given again for each image.
void symbol_client_add_module(void *context, const struct placed_module *module, const char *path,
                              const struct build_id *build_id);
void symbol_client_add_frame(void *context, uint32_t frame, uint32_t module, uint64_t offset);

// Lets the frames added so far be looked up.
void symbol_client_release_frames(struct symbol_client *client);
