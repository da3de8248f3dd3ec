// Ranks the paths that hold the blocks, and spells them.
#pragma once

#include "reader/analysis/stacks/holder_shares.h"
#include "reader/report/report.h"

struct ranked_path {
    uint64_t weight;
    uint32_t path;
};

struct holder_summary {
    struct holder_paths paths; // only the empty one if holders are not known
    VECTOR(struct ranked_path) ranked; // the heaviest first; with a base, by the size of the change
};

// With `by_own`, a path is weighed without the longer ones that start with it.
void holder_summary_init(struct holder_summary *summary, const struct report *report, bool by_own);
void holder_summary_deinit(struct holder_summary *summary);

// Returns the path's steps from its root on. The caller frees the list.
word_list holder_steps(const struct profile *profile, const struct holder_paths *paths, uint32_t path);

// Spells a path, as in "server . (by_name + by_date) [*]". The caller frees the text, which is printable.
char *holder_steps_text(const word_list *steps);
