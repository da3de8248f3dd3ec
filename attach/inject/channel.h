// Sets up the named pipe and the shared memory between a program and its reader.
#pragma once

#include "attach/options/options.h"
#include "attach/process/modules.h"
#include "share/protocol/library.h"

// A channel holds the reader's descriptors.
struct channel {
    int memory, pipe;
};

void channel_deinit(struct channel *channel);

// Creates the channel for a program that asks to be recorded over the socket. The program is to get `memory`
// and `program_pipe`. Here and below, `reader` is the control socket to the reader.
bool channel_create(struct channel *channel, int reader, int *program_pipe, struct error *error);
// This is quicker, and needs no reader to remove a name.
bool channel_create_unnamed(struct channel *channel, int *program_pipe, struct error *error);

// The named pipe has its name only until the program has opened it.
struct named_pipe {
    int directory, fd; // -1 if no folder was writable
    char path[64];
    uint64_t inode;
};

// Makes the pipe inside `root`, accessible only to `owner`.
void named_pipe_init(struct named_pipe *pipe, int reader, int root, uid_t owner);
void named_pipe_deinit(struct named_pipe *pipe);

// Opens the descriptors that the library's prepare call has made, under -p.
bool channel_adopt(struct channel *channel, pid_t tid, const struct attach_request *request,
                   const struct named_pipe *pipe, struct error *error);

// Opens one of the program's descriptors for writing, if it is a memfd that is still empty. Returns -1
// otherwise.
int channel_open_new_memfd(pid_t tid, int fd);

// Returns what the library needs to know about the options, this machine and this program.
struct session_settings channel_settings(const struct target *target, uint64_t loader_debug,
                                         const struct options *options);
// Returns what channel_settings needs, or 0.
uint64_t channel_loader_debug(const struct modules *modules);
