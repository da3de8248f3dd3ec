#include "reader/heap/spans.h"

#include "share/util/search.h"

void spans_add(span_list *spans, uint64_t start, uint64_t end)
{
    if (start < end)
        vector_push(spans, (struct span){start, end});
}

static int compare_spans(const void *a, const void *b)
{
    return COMPARE(((const struct span *)a)->start, ((const struct span *)b)->start);
}

void spans_settle(span_list *spans)
{
    size_t kept = 0;
    vector_sort(spans, compare_spans);
    vector_for_each(span, spans) {
        struct span *last = kept ? &spans->items[kept - 1] : NULL;
        if (last && span->start <= last->end)
            last->end = MAXIMUM(last->end, span->end);
        else
            spans->items[kept++] = *span;
    }
    spans->count = kept;
}

const struct span *spans_from(const span_list *spans, uint64_t address)
{
    size_t index = vector_count_up_to(spans, end, address);
    return index < spans->count ? &spans->items[index] : NULL;
}
