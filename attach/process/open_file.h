// Examines the properties of a program's descriptor that decide how a read or write on it blocks.
#pragma once

#include "attach/process/target.h"

enum file_kind {
    FILE_UNKNOWN, // it was closed, or its settings cannot be read
    FILE_UNREAD_SOCKET,
    FILE_ON_DISK,
    FILE_PIPE,
    FILE_STREAM_SOCKET,
    FILE_MESSAGES, // a datagram socket, an eventfd or the like, on which a call moves all or nothing
    FILE_TERMINAL,
    FILE_ENDLESS, // /dev/zero or /dev/urandom, which fill any buffer
    FILE_DEVICE,
};

struct open_file {
    enum file_kind kind;
    bool is_nonblocking, cannot_pass_descriptors;
    uint64_t read_timeout_us, write_timeout_us; // 0 for none
    uint64_t least_read; // SO_RCVLOWAT or VMIN
};

// Examining the descriptor changes nothing about it.
struct open_file open_file_examine(const struct target *target, pid_t tid, int fd);

// Reads the settings of a FILE_UNREAD_SOCKET through a function that acts like getsockopt at SOL_SOCKET.
typedef bool socket_option_reader(void *context, int option, void *value, size_t size);
void open_file_read_socket(struct open_file *file, socket_option_reader *read_option, void *context);
