#include "reader/analysis/timeline.h"

#include "share/util/search.h"

#include <string.h>

enum { MAX_MOMENTS = 4096 };

static void append(struct timeline *timeline, struct moment moment)
{
    // The first moment is never merged, because it gives the curves' starting values.
    struct moment *last = timeline->moments.count > 1 ? vector_last(&timeline->moments) : NULL;
    if (!last || moment.time_us - last->time_us >= timeline->resolution_us) {
        vector_push(&timeline->moments, moment);
        return;
    }
    for (int curve = 0; curve < CURVE_COUNT; curve++)
        last->bytes[curve] = MAXIMUM(last->bytes[curve], moment.bytes[curve]);
}

void timeline_add(struct timeline *timeline, struct moment moment)
{
    moment.time_us = MAXIMUM(moment.time_us, timeline->last.time_us);
    timeline->last = moment;
    if (timeline->moments.count >= MAX_MOMENTS) {
        size_t count = timeline->moments.count;
        timeline->resolution_us = moment.time_us / (MAX_MOMENTS / 2) + 1;
        timeline->moments.count = 0;
        for (size_t i = 0; i < count; i++)
            append(timeline, timeline->moments.items[i]);
    }
    append(timeline, moment);
}

void timeline_add_gap(struct timeline *timeline, uint64_t start_us, uint64_t end_us)
{
    size_t count = timeline->moments.count;
    size_t at = count_keys_up_to(timeline->moments.items, count, sizeof(struct moment), 0, start_us);
    if (!at || at == count || end_us < start_us + timeline->resolution_us + 2 ||
        timeline->moments.items[at].time_us < end_us)
        return;
    vector_reserve(&timeline->moments, count + 2);
    struct moment *moments = timeline->moments.items;
    memmove(moments + at + 2, moments + at, (count - at) * sizeof *moments);
    moments[at] = (struct moment){start_us + 1};
    moments[at + 1] = (struct moment){end_us - 1};
    timeline->moments.count += 2;
}

// Interpolates linearly between two moments.
static uint64_t value_between(const struct moment *before, const struct moment *after, enum curve curve,
                              double time_us)
{
    double share = (time_us - (double)before->time_us) / (double)(after->time_us - before->time_us);
    double value = (double)before->bytes[curve] * (1 - share) + (double)after->bytes[curve] * share;
    return value > 0 && value < 1e19 ? (uint64_t)value : 0;
}

void timeline_sample(const struct timeline *timeline, enum curve curve, uint64_t *values, size_t count)
{
    const struct moment *moments = timeline->moments.items;
    size_t next = 0;
    for (size_t part = 0; part < count; part++) {
        double end_us = (double)timeline->last.time_us * (double)(part + 1) / (double)count;
        values[part] = 0;
        for (; next < timeline->moments.count && (double)moments[next].time_us <= end_us; next++)
            values[part] = MAXIMUM(values[part], moments[next].bytes[curve]);
        uint64_t at_end = timeline->last.bytes[curve];
        if (next < timeline->moments.count)
            at_end = next ? value_between(&moments[next - 1], &moments[next], curve, end_us)
                          : moments[0].bytes[curve];
        values[part] = MAXIMUM(values[part], at_end);
    }
}
