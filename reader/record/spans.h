// Ranges of addresses that do not overlap, and that can be cut anywhere.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

struct span {
    uint64_t start, end;
    uint64_t stamp, born_us;
    uint32_t origin, flags; // the owner's to use
    size_t *pieces; // how many pieces are left of the span that was first put
};

typedef VECTOR(struct span) span_list;

// Starts zeroed.
struct spans {
    void *tree;
    span_list cut;
};

void spans_deinit(struct spans *spans);

// Into a gap. `pieces` is NULL in a new one.
void spans_put(struct spans *spans, struct span span);

// Takes out all between the two. Each piece must be put back or dropped; the list lasts until the next cut.
const span_list *spans_cut(struct spans *spans, uint64_t start, uint64_t end);

// True if it was the last piece of its span.
bool span_drop(struct span *piece);

const struct span *spans_find(const struct spans *spans, uint64_t address);

// Copies of all, by address. The caller frees the list.
span_list spans_list(const struct spans *spans);
