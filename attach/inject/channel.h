// Sets up the named pipe and the shared memory between a program and its reader.
#pragma once

#include "attach/options/options.h"
#include "attach/process/target.h"
#include "share/protocol/library.h"

// The reader's descriptors.
struct channel {
    int memory, pipe;
};

void channel_deinit(struct channel *channel);

// For a program that joins over the socket. It gets `memory` too, and `program_pipe`.
// Here and below, `reader` is the socket to the reader.
bool channel_create(struct channel *channel, int reader, int *program_pipe, struct error *error);

// A named pipe that exists only until the program has opened it.
struct named_pipe {
    int directory, fd; // -1 where no folder could be written to
    char path[64];
    uint64_t inode;
};

// Made inside `root`, for that user alone.
void named_pipe_init(struct named_pipe *pipe, int reader, int root, uid_t owner);
void named_pipe_deinit(struct named_pipe *pipe);

// Under -p: opens what the library's prepare call has made.
bool channel_adopt(struct channel *channel, pid_t tid, const struct attach_request *request,
                   const struct named_pipe *pipe, struct error *error);

// Opens a descriptor of the program for writing, if it is a memfd that is still empty; else -1.
int channel_open_new_memfd(pid_t tid, int fd);

// What the library needs to know of this machine and this program.
struct session_settings channel_settings(const struct target *target, const struct options *options);
