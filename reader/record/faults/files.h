// Tracks the files that a program has mapped, from the kernel's records, and the code in them.
#pragma once

#include "reader/record/sources/extents.h"
#include "reader/symbols/unwind_tables.h"
#include "reader/trace/writer/intern_tables.h"
#include "share/linux/proc.h"

struct code_file {
    char *path;
    struct mapping mapping;
    bool is_read; // the next two are filled in when a stack first passes through the file
    struct unwind_tables tables;
    struct placed_module module;
};

// The unwind rule and the trace's frame for one return address.
struct call_site {
    unwind_rule rule;
    uint32_t frame; // FRAME_NONE in the tracking library
};

struct mapped_files {
    struct intern_tables *intern_tables;
    pid_t pid;
    int root;
    struct extents extents; // the bucket is an index into `code`, or ID_NONE
    VECTOR(struct code_file) code;
    struct id_map code_ids, site_ids;
    VECTOR(struct call_site) sites;
};

void mapped_files_init(struct mapped_files *files, struct intern_tables *intern_tables, pid_t pid);
void mapped_files_deinit(struct mapped_files *files);

// Records a mapping of any kind, which replaces whatever was at its addresses.
void mapped_files_note(struct mapped_files *files, const struct mapping *mapping);
// Records all the mappings that the process has now.
void mapped_files_note_present(struct mapped_files *files);

struct call_site mapped_files_call_site(struct mapped_files *files, uint64_t return_address);
