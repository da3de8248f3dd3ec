#include "reader/record/spans.h"

#include <search.h>

// Those that overlap are equal, so a search finds any that does.
static int compare_spans(const void *first, const void *second)
{
    const struct span *a = first, *b = second;
    return (a->start >= b->end) - (a->end <= b->start);
}

bool span_drop(struct span *piece)
{
    if (--*piece->pieces)
        return false;
    free(piece->pieces);
    return true;
}

static void free_span(void *span)
{
    span_drop(span);
    free(span);
}

void spans_deinit(struct spans *spans)
{
    tdestroy(spans->tree, free_span);
    spans->tree = NULL;
    vector_deinit(&spans->cut);
}

void spans_put(struct spans *spans, struct span span)
{
    struct span *kept = must_calloc(1, sizeof *kept);
    *kept = span;
    if (!kept->pieces) {
        kept->pieces = must_calloc(1, sizeof *kept->pieces);
        *kept->pieces = 1;
    }
    struct span **node = tsearch(kept, &spans->tree, compare_spans);
    if (!node || *node != kept)
        free_span(kept);
}

static struct span *find_overlap(const struct spans *spans, uint64_t start, uint64_t end)
{
    struct span **node = start < end ? tfind(&(struct span){start, end}, &spans->tree, compare_spans) : NULL;
    return node ? *node : NULL;
}

static void keep_part(struct spans *spans, struct span span, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    span.start = start;
    span.end = end;
    ++*span.pieces;
    spans_put(spans, span);
}

const span_list *spans_cut(struct spans *spans, uint64_t start, uint64_t end)
{
    spans->cut.count = 0;
    for (struct span *found; (found = find_overlap(spans, start, end));) {
        struct span piece = *found;
        tdelete(found, &spans->tree, compare_spans);
        free(found);
        keep_part(spans, piece, piece.start, start);
        keep_part(spans, piece, end, piece.end);
        piece.start = MAXIMUM(piece.start, start);
        piece.end = MINIMUM(piece.end, end);
        vector_push(&spans->cut, piece);
    }
    return &spans->cut;
}

const struct span *spans_find(const struct spans *spans, uint64_t address)
{
    return find_overlap(spans, address, address + 1);
}

// twalk passes no context, and twalk_r needs glibc 2.30.
static __thread span_list *listed;

static void list_span(const void *node, VISIT visit, int depth)
{
    (void)depth;
    if (visit == postorder || visit == leaf)
        vector_push(listed, **(const struct span *const *)node);
}

span_list spans_list(const struct spans *spans)
{
    span_list list = {0};
    listed = &list;
    twalk(spans->tree, list_span);
    listed = NULL;
    return list;
}
