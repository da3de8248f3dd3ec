// Lists what a watch's folder consists of at one moment. Recordings stay for a while after they have been
// folded, so that a copy of the folder lacks nothing. Those are listed apart, so that each byte counts once.
#pragma once

#include "reader/trace/overview.h"
#include "share/protocol/folder_files.h"
#include "share/util/error.h"

struct folder_entry {
    struct folder_name name;
    struct overview overview; // of a snapshot, only `start_wall_us` is set
    bool is_being_written;
    uint64_t size, inode;
};

typedef VECTOR(struct folder_entry) folder_entries;

// A zeroed structure is ready for use. Both lists are in the order of the serials.
struct folder {
    folder_entries entries;
    folder_entries replaced; // by a folded trace
    folder_entries unbegun; // these have our names and at most a header, so no overview
};

// Lists the open directory. Files that are not ours, and symlinks, are left out. If `folder` holds an earlier
// listing, only the files that have been added or replaced are read. The error does not name the folder.
bool folder_list(struct folder *folder, int directory, struct error *error);
void folder_deinit(struct folder *folder);
