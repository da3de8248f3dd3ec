// The files that a program has mapped, as the kernel tells of them, and the code in them.
#pragma once

#include "reader/record/faults/unwind_tables.h"
#include "reader/record/sources/extents.h"
#include "reader/trace/writer/catalogue.h"
#include "share/util/proc.h"

struct code_file {
    char *path;
    struct mapping mapping;
    enum { CODE_UNREAD, CODE_READ, CODE_UNREADABLE } state;
    struct unwind_tables tables;
    struct placed_module module;
};

// What is known of one return address.
struct call_site {
    unwind_rule rule;
    uint32_t frame; // FRAME_NONE in the tracking library
};

struct mapped_files {
    struct catalogue *catalogue;
    pid_t pid;
    int root;
    struct extents extents; // the origin is an index into `code`, or ID_NONE
    VECTOR(struct code_file) code;
    struct id_map code_ids, site_ids;
    VECTOR(struct call_site) sites;
};

void mapped_files_init(struct mapped_files *files, struct catalogue *catalogue, pid_t pid);
void mapped_files_deinit(struct mapped_files *files);

// Any mapping, which replaces what was there.
void mapped_files_note(struct mapped_files *files, const struct mapping *mapping);
// All that there are now.
void mapped_files_note_present(struct mapped_files *files);

bool mapped_files_contain(const struct mapped_files *files, uint64_t address);
struct call_site mapped_files_call_site(struct mapped_files *files, uint64_t return_address);
