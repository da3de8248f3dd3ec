// A file that appears in a watch's folder only once it is complete and on the disk. Until then it has no
// name, where the file system allows that, so a crash leaves nothing behind and a copy of the folder does not
// see it.
#pragma once

#include "share/protocol/folder_files.h"
#include "share/util/error.h"

struct new_file {
    int folder, fd;
    bool has_temporary_name;
};

// The file gets the owner and the mode of `model`. The functions set the error's code to the errno. Call
// new_file_deinit() even after a failure.
bool new_file_init(struct new_file *file, int folder, int model, struct error *error);
void new_file_deinit(struct new_file *file);

bool new_file_sync(const struct new_file *file, struct error *error);

// Gives the file its name. That must be the name of the open file `replaced`, or be unused if that is -1.
bool new_file_publish(struct new_file *file, const struct folder_name *name, int replaced,
                      struct error *error);

// Removes what a crash has left.
void new_file_remove_stale(int folder);
