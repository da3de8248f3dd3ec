// Gives each sequence of names a small id. A whole path from a root is such a sequence, and so is the label
// of one edge, such as "stats", "[*]", "name".
#pragma once

#include "reader/trace/snapshot_format.h"
#include "share/util/string_pool.h"

enum { NO_STEPS = 0, MOST_STEPS = 64 };

struct step {
    uint32_t parent; // the sequence without its last name; a lower id
    uint32_t name, depth;
};

struct steps {
    struct string_pool names;
    VECTOR(struct step) list;
    struct id_map ids;
    uint32_t elements; // the name STEP_ELEMENTS
};

void steps_init(struct steps *steps);
void steps_deinit(struct steps *steps);

// Appends a name. Nothing is added for the empty name, for a second STEP_ELEMENTS in a row, or beyond
// MOST_STEPS.
uint32_t steps_add(struct steps *steps, uint32_t sequence, uint32_t name);
uint32_t steps_add_text(struct steps *steps, uint32_t sequence, const char *name);
uint32_t steps_join(struct steps *steps, uint32_t first, uint32_t second);

uint32_t steps_common_start(const struct steps *steps, uint32_t first, uint32_t second);

// Spells the names that follow `start`, as in "stats[*].name". The caller frees the text.
char *steps_text(const struct steps *steps, uint32_t start, uint32_t sequence);
