// Sets of address ranges.
#pragma once

#include "share/protocol/frozen.h"
#include "share/util/memory.h"

typedef VECTOR(struct span) span_list;

void spans_add(span_list *spans, uint64_t start, uint64_t end);

// Sorts the spans and joins those that touch. The searches below need that.
void spans_settle(span_list *spans);

// The first span that ends after `address`, or NULL.
const struct span *spans_from(const span_list *spans, uint64_t address);

static inline bool spans_contain(const span_list *spans, uint64_t address)
{
    const struct span *span = spans_from(spans, address);
    return span && span->start <= address;
}
