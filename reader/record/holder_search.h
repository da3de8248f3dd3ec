// Implements --holders. It walks the whole heap as a snapshot does, and then gives each recorded block the
// holder of what lies at its address.
#pragma once

#include "reader/record/trace_writer.h"
#include "reader/snapshot/heap_profile.h"

// A zeroed structure may be deinitialised.
struct holder_search {
    struct heap_profile profile;
    int root; // the program's, below which its debug files are looked for
    bool is_scanned;
};

// Reads all that is needed of the program's memory. The space must outlive the search.
bool holder_search_scan(struct holder_search *search, struct trace_writer *trace, struct space *space,
                        struct error *error);

// Adds the record of the holders to the trace. Returns a line about the largest one, which the caller frees,
// or NULL.
char *holder_search_finish(struct holder_search *search, struct trace_writer *trace);

void holder_search_deinit(struct holder_search *search);
