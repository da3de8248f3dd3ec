// The files of a watch's folder: their names, how they are made, and how one tells that a file is still being
// written. man/memattach-trace.5 describes the folder.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// A smaller bound would leave no room to rewrite a trace beside the old one.
enum { FOLDER_LEAST_KEEP = 1 << 20 };

// `memattach-reader store BYTES` keeps a folder within that bound. It is started with these descriptors. When
// the other end of the first is closed, it tidies the folder once more and exits.
enum { STORE_CONTROL_FD = 3, STORE_FOLDER_FD };

enum folder_kind { FOLDER_RECORDING, FOLDER_SNAPSHOT, FOLDER_FOLDED };

struct folder_name {
    enum folder_kind kind;
    // Recordings and snapshots are numbered in the order of their creation. A folded trace has the serial of
    // its last recording.
    uint64_t serial;
    uint64_t number; // the pid, or how many recordings a folded trace contains
    char text[80];
};

struct folder_name folder_name_of(enum folder_kind kind, uint64_t serial, uint64_t number);
// Returns false for a name that is not ours.
bool folder_name_parse(const char *text, struct folder_name *name);

// Opens a file for reading, or without a name the directory anew.
// Returns -1 with errno set. ENOENT means that the file has been folded since: list the folder again, and
// start afresh. A trace may have been coarsened since, which changes none of its sums.
int folder_open(int directory, const struct folder_name *name);
// Where this is set, folder_open calls it instead. That is for a process which may not read the folder
// itself.
extern int (*folder_open_elsewhere)(const struct folder_name *name);

// Calls `visit` with each of our names. Returns false with errno set.
bool folder_visit_names(int folder, void (*visit)(void *context, const struct folder_name *name),
                        void *context);

// Creates the next recording or snapshot, which counts as being written until the last copy of the descriptor
// is closed. Close yours once the reader has it, since it would keep a replaced trace on the disk. Only one
// process may call this for a folder. Returns -1 with errno set.
int folder_create_file(int folder, enum folder_kind kind, pid_t pid, struct folder_name *name);

// Makes a new file count as being written, in the same way.
bool folder_mark_as_written(int fd);
bool folder_file_is_being_written(int fd);

// Tells a recording's reader where its trace is, so that it can be coarsened. This must be the reader's first
// message. `service` names what is watched, for reports.
bool folder_tell_reader(int control, int folder, const struct folder_name *name, const char *service,
                        uint64_t keep_bytes);
