// Coarsens a trace, or folds the traces of ended processes into one. Both read their inputs twice.
#pragma once

#include "reader/trace/rewrite/annotations.h"
#include "reader/trace/rewrite/trace_scan.h"

// However little room there is, a trace keeps a few dozen stacks.
enum { LEAST_DEFINITIONS_WEIGHT = 512 };

struct rewrite_input {
    int fd;
    struct trace_scan scan;
    struct old_trace old;
    struct annotation_filter filter;
    struct file_reader file;
    uint64_t records_read;
};

// Set the first members, and zero the rest. The structure points into itself once it has begun.
struct rewrite {
    unsigned coarseness;
    bool is_fold;
    bool drops_stacks; // a quarter of the definitions' weight, the stacks that hold least first
    bool is_live; // the input is still being written
    uint64_t now_wall_us;
    // These are for a fold: the recordings that it replaces, and how many rows of processes it may have.
    const struct overview *replaced;
    size_t most_processes;
    const _Atomic bool *is_cancelled; // may be NULL

    VECTOR(struct rewrite_input) inputs;
    struct file_writer file;
    struct rewriter rewriter;
    struct id_map notes;
    bool has_begun;
};

// The descriptors stay the caller's.
void rewrite_add_input(struct rewrite *rewrite, int fd);

// Writes all that the inputs have so far to the empty file `output`. If that cannot be written, the
// error's code is the errno.
bool rewrite_run(struct rewrite *rewrite, int output, struct error *error);

// Adds what a live input has got since, chunk by chunk.
bool rewrite_catch_up(struct rewrite *rewrite, struct error *error);

// Adds one record as it is, but for the ids. Damage fails the cursor.
void rewrite_pass_on(struct rewrite *rewrite, struct old_trace *old, uint64_t type, struct cursor *record);

void rewrite_forget_inputs(struct rewrite *rewrite);
void rewrite_deinit(struct rewrite *rewrite);
